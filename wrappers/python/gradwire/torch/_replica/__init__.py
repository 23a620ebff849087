"""This rank's copy of a model: its one parameter list, its gradients, and what keeps it equal.

| module | job |
|---|---|
| `replica`, `param_info` | follow the model's parameters as they change, and own the rest |
| `autograd_hooks`, `capture`, `buckets` | take gradients from autograd to the library's reducer |
| `accumulation`, `placeholder` | add gradients up: in float32, and for a sharded optimizer |
| `accumulators` | takes fully sharded gradients to the library's accumulators instead |
| `parameter_list`, `binding` | the library's parameter list, and its addresses in this step |
| `barrier`, `step_check`, `torch_optimizers` | check that ranks make the same call and stay equal |
| `broadcast`, `max_norm` | copy weights, buffers and renormalized rows between ranks |
"""

"""This rank's copy of a model: its one parameter list, its gradients, and what keeps it equal.

| module | job |
|---|---|
| `replica` | follows the model's parameters as they change, and owns the rest |
| `parameter_list`, `binding` | the library's list, and where its tensors lie in this step |
| `capture`, `hook`, `info` | takes gradients from autograd, and knows each one's placement |
| `step_check` | before any optimizer's step, shows that the replicas are equal |
| `barrier` | where ranks see that they make the same call |
"""

"""The parts of `gwt.save` and `gwt.load`.

| module | job |
|---|---|
| `model` | sees through wrappers, to a model's ranks and its own keys |
| `writing`, `reading` | what goes under which key, and how a load stays all or nothing |
| `module_loading` | entries that go through torch's `load_state_dict` |
| `format_1` | the keys that older checkpoints have |
| `objects` | what is no plain tensor: values, extra state, parameter groups |
| `random_state` | a rank's generators |
"""

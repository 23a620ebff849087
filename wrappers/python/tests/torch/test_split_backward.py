"""A backward pass in two steps gives what one pass gives, for the same work."""

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

from gradwire.torch.pipeline import _program
from gradwire.torch.pipeline._split_backward import SplitBackward


class CountProducts(TorchDispatchMode):
    products = 0

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        self.products += function is torch.ops.aten.mm.default
        return function(*arguments, **(options or {}))


class Scale(torch.autograd.Function):
    @staticmethod
    def forward(context, x, weight):
        context.save_for_backward(x, weight)
        return x @ weight

    @staticmethod
    def backward(context, gradient):
        x, weight = context.saved_tensors
        return gradient @ weight.T, x.T @ gradient


def hooked(m, x):
    hidden = m.a(x)
    hidden.register_hook(lambda gradient: gradient * 3)
    return [m.b(hidden)]


def derived_weight_used_twice(m, x):
    weight = m.a.weight.exp()
    return [(x @ weight).tanh() @ weight]


STAGES = {
    "layers": lambda m, x: [m.b(m.norm(m.a(x)).tanh()) + x],
    "shared weight": lambda m, x: [m.a(m.a(m.a(x).tanh()).tanh())],
    "derived weight used twice": derived_weight_used_twice,
    "weight and its view in one node": lambda m, x: [torch.addmm(m.a.weight[0], x, m.a.weight)],
    "broadcast weight": lambda m, x: [x * m.a.bias + m.b.bias],
    "custom function": lambda m, x: [Scale.apply(m.b(x), m.a.weight)],
    "hook on an activation": hooked,
    "input passed on": lambda m, x: [x, m.a(x)],
    "output of weights alone": lambda m, x: [m.a(x), m.b.weight * 2, m.a.bias],
    "unused input": lambda m, x: [m.a(m.b.weight)],
    "node with several outputs": lambda m, x: [m.lstm(x)[0]],
    "sparse table": lambda m, x: [m.a(x + m.table(torch.tensor([1, 1, 0])))],
}
# Each use of a weight after its first repeats that one operation, but none of those below it.
LATER_USES = {"shared weight": 2, "derived weight used twice": 1, "node with several outputs": 2}


def gradients_and_work(stage, split):
    torch.manual_seed(0)
    layers = {"a": nn.Linear(4, 4), "b": nn.Linear(4, 4), "norm": nn.LayerNorm(4)}
    layers |= {"lstm": nn.LSTM(4, 4), "table": nn.Embedding(3, 4, sparse=True)}
    model = nn.ModuleDict(layers).double()
    fired = []
    for name, weight in model.named_parameters():
        weight.register_post_accumulate_grad_hook(lambda _, name=name: fired.append(name))
    x = torch.randn(3, 4, dtype=torch.float64, requires_grad=True)
    outputs = stage(model, x)
    upstream = [torch.randn_like(output) for output in outputs]
    with CountProducts() as work:
        if split:
            backward = SplitBackward(outputs, upstream)
            (x.grad,) = backward.input_gradients([x])
            assert not fired
            backward.weight_gradients()
        else:
            torch.autograd.backward(outputs, upstream)
    gradients = [each.grad for each in (x, *model.parameters())]
    gradients = [None if each is None else each.to_dense() for each in gradients]
    return gradients, sorted(fired), work.products


@pytest.mark.parametrize("name", STAGES)
def test_two_steps_equal_one_and_do_not_run_the_chain_again(name):
    gradients, hooks, products = gradients_and_work(STAGES[name], split=True)
    expected, expected_hooks, needed = gradients_and_work(STAGES[name], split=False)
    torch.testing.assert_close(gradients, expected, rtol=1e-12, atol=1e-12)
    assert hooks == expected_hooks
    assert products == needed + LATER_USES.get(name, 0)


def test_checkpointed_activations_are_recomputed_rightly():
    def stage(m, x):
        return [checkpoint(lambda x: m.b(m.a(x).tanh()), x, use_reentrant=False)]

    torch.testing.assert_close(*(gradients_and_work(stage, split)[0] for split in (True, False)))


def test_the_first_step_leaves_the_weights_half_of_the_work():
    model = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8))
    x = torch.randn(5, 8, requires_grad=True)
    backward = SplitBackward([model(x)], [torch.ones(5, 8)])
    for step in (lambda: backward.input_gradients([x]), backward.weight_gradients):
        with CountProducts() as work:
            step()
        assert work.products == 2


@pytest.mark.parametrize("count", [1, 3, 4, 5, 12])
def test_zero_bubble_splits_only_the_passes_that_fill_and_drain(count):
    for rank in range(4):
        program = _program("zero_bubble", rank, 4, 4, count)
        whole, inputs, weights = (
            [each.microbatch for each in program if each.action == action]
            for action in ("backward", "backward_inputs", "backward_weights")
        )
        assert sorted(whole + inputs) == list(range(count)) and weights == inputs
        assert len(inputs) == (min(count, 4) if rank else 0)
        pending, live = set(), 0
        for each in program:
            live += (each.action == "forward") - (each.action in ("backward", "backward_weights"))
            assert live <= 4
            if each.action == "backward_inputs":
                pending.add(each.microbatch)
            elif each.action == "backward_weights":
                pending.remove(each.microbatch)

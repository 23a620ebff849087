"""A backward pass in two steps: the gradients of a stage's inputs now, of its weights later.

The chain is the part of the autograd graph that leads to the inputs. A fork is a node of the chain
with a branch that leaves it, as a matrix product has towards its weight. The first step runs the
chain and records what reaches each fork. The second runs each fork for its branches alone, then all
branches in one pass. So the chain runs once, and a weight's hooks fire once.
"""

import contextlib
from collections.abc import Iterable, Sequence

import torch
from torch.autograd.graph import GradientEdge, Node, get_gradient_edge

from .._compat import sequence_number

Gradients = tuple[torch.Tensor | None, ...]


class _ForkDone(Exception):
    """Stops autograd, which would follow the chain down to any other use of the same weight."""


class _Fork:
    def __init__(self, node: Node, branches: dict[int, GradientEdge]) -> None:
        self._node = node
        self._branches = branches
        self._arrived: Gradients = ()
        self._sent: dict[int, torch.Tensor] = {}

    def record(self, outputs: Gradients, arrived: Gradients) -> None:
        """A hook that runs after the node. A custom function gives all its gradients at once."""
        self._arrived = arrived
        self._sent = {at: value for at in self._branches if (value := outputs[at]) is not None}

    def _record_and_stop(self, outputs: Gradients, arrived: Gradients) -> None:
        self.record(outputs, arrived)
        raise _ForkDone

    def run_branches(self) -> list[tuple[GradientEdge, torch.Tensor]]:
        """The gradient that enters each branch."""
        arrived = {at: value for at, value in enumerate(self._arrived) if value is not None}
        if arrived and len(self._sent) < len(self._branches):
            with (
                # What arrived has been through the user's hooks, which now run again: undo that.
                self._node.register_prehook(lambda _: self._arrived),
                self._node.register_hook(self._record_and_stop),
                contextlib.suppress(_ForkDone),
            ):
                torch.autograd.grad(
                    [GradientEdge(self._node, at) for at in arrived],
                    list(self._branches.values()),
                    list(arrived.values()),
                    retain_graph=True,
                )
        return [(self._branches[at], value) for at, value in self._sent.items()]


def _find_chain(roots: Iterable[Node], inputs: Iterable[Node]) -> set[Node]:
    callers: dict[Node, list[Node]] = {root: [] for root in roots}
    stack = list(callers)
    while stack:
        node = stack.pop()
        for child, _ in node.next_functions:
            if child is not None:
                if child not in callers:
                    stack.append(child)
                callers.setdefault(child, []).append(node)
    chain: set[Node] = set()
    stack = [node for node in inputs if node in callers]
    while stack:
        if (node := stack.pop()) not in chain:
            chain.add(node)
            stack += callers[node]
    return chain


class SplitBackward:
    """Call `input_gradients()`, then `weight_gradients()`. It holds the graph in between."""

    def __init__(self, outputs: Sequence[torch.Tensor], gradients: Sequence[torch.Tensor]) -> None:
        self._outputs = outputs
        self._roots = list(zip(map(get_gradient_edge, outputs), gradients, strict=True))
        self._forks: list[_Fork] = []

    def input_gradients(self, inputs: Sequence[torch.Tensor]) -> Gradients:
        """The gradient of each of these leaves, or None if the outputs do not depend on it."""
        leaves = [get_gradient_edge(each).node for each in inputs]
        chain = _find_chain((edge.node for edge, _ in self._roots), leaves) if leaves else set()
        now = [root for root in self._roots if root[0].node in chain]
        self._roots = [root for root in self._roots if root[0].node not in chain]
        if not now:
            return (None,) * len(inputs)
        with contextlib.ExitStack() as hooks:
            # In the graph's own order, since a set's would change the sums from run to run.
            for node in sorted(chain, key=sequence_number, reverse=True):
                branches = {
                    at: GradientEdge(child, input_nr)
                    for at, (child, input_nr) in enumerate(node.next_functions)
                    if child is not None and child not in chain
                }
                if branches:
                    self._forks.append(_Fork(node, branches))
                    hooks.enter_context(node.register_hook(self._forks[-1].record))
            edges, gradients = zip(*now, strict=True)
            return torch.autograd.grad(
                edges, inputs, gradients, retain_graph=True, allow_unused=True
            )

    def weight_gradients(self) -> None:
        """Accumulates into every other leaf's `.grad`, as `backward()` does."""
        for fork in self._forks:
            self._roots += fork.run_branches()
        if self._roots:
            edges, gradients = zip(*self._roots, strict=True)
            torch.autograd.backward(edges, gradients)

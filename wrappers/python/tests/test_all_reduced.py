import collections
import math
import types
from fractions import Fraction

import numpy as np
import pytest

import gradwire as gw
from gpus import gpu_environment
from ranks import run_ranks

Pair = collections.namedtuple("Pair", "left right")
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


def assert_same(found, expected):
    """In kind, structure, order, type and every element."""
    assert type(found) is type(expected)
    if isinstance(expected, collections.abc.Mapping):
        assert_same(list(found.items()), list(expected.items()))
    elif isinstance(expected, list | tuple):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, np.ndarray | np.generic):
        np.testing.assert_array_equal(found, expected, strict=True)
    else:
        assert found == expected or (math.isnan(found) and math.isnan(expected))


def tree_of(x, backwards=False):
    """Each leaf is linear in x, and exact."""
    table = np.arange(12, dtype=np.float32).reshape(3, 4) * np.float32(x)
    table.flags.writeable = False
    tree = {
        "number": 0.5 * x,
        "scalars": Pair(np.float32(x), np.float64(x)),
        "views": [table, table.T, table[::-1, ::2], np.broadcast_to(np.float16(x), (2, 2))],
        ("odd", 1): (None, [], {}, np.array(x, np.float64), np.zeros((0, 3), np.float32)),
        7: collections.defaultdict(list, a=np.full(2, 7.0 * x)),
        "7": types.MappingProxyType({"a": np.full(2, 9.0 * x)}),
    }
    return dict(reversed(tree.items())) if backwards else tree


def reduce_trees():
    context = gw.default_context()
    world, size = context.world, context.ranks
    backwards = world.rank == 1
    tree = tree_of(world.rank + 1, backwards)
    results = {"sum": size * (size + 1) / 2, "mean": (size + 1) / 2, "min": 1, "max": size}
    for reduction, x in results.items():
        result = world.all_reduced(tree, reduction)
        assert_same(result, tree_of(x, backwards))
        assert all(each.flags.writeable and each.flags.owndata for each in result["views"])
    assert_same(tree, tree_of(world.rank + 1, backwards))
    assert world.all_reduced(None) is None
    assert_same(world.all_reduced(np.ones(2, ">f4")), np.full(2, size, np.float32))
    assert_same(world.all_reduced(np.float16(60000), "mean"), np.float16(60000))

    before = context.counters().collectives
    many = world.all_reduced([[i, np.full(3, i, np.float32), np.int16(i)] for i in range(300)])
    assert context.counters().collectives - before <= 4
    totals = range(0, 300 * size, size)
    assert_same(many, [[i, np.full(3, i, np.float32), np.int16(i)] for i in totals])


@pytest.mark.parametrize("ranks, transport", [(1, "shm"), (3, "ucx")])
def test_trees_come_back_new_and_alike(ranks, transport):
    run_ranks(ranks, reduce_trees, transport=transport)


def reduce_numbers(world):
    for terms, *results in [
        # Each rank's; then the sum, mean, min and max.
        ((0, 0.5, 1), 1.5, 0.5, 0.0, 1.0),
        ((1, 2, 4), 7, 7 / 3, 1, 4),
        ((True, False, True), 2, 2 / 3, False, True),
        ((True, 0, 2), 3, 1.0, 0, 2),
        ((2**80, 1, -(2**80)), 1, 1 / 3, -(2**80), 2**80),
        ((2**63, 2**63 + 1, 0), 2**64 + 1, (2**64 + 1) / 3, 0, 2**63 + 1),
        ((1, math.nan, 2.0), *[math.nan] * 4),
        ((1, math.inf, -math.inf), math.nan, math.nan, -math.inf, math.inf),
    ]:
        for reduction, result in zip(("sum", "mean", "min", "max"), results, strict=True):
            assert_same(world.all_reduced(terms[world.rank], reduction), result)
    assert world.all_reduced(np.float64(0.5) if world.rank else 0) == 1
    assert world.all_reduced(10**5000) == 3 * 10**5000
    with pytest.raises(gw.ArgumentError, match="the mean of value is too large for a float"):
        world.all_reduced(10**5000, "mean")


def reduce_integer_arrays(world):
    for dtype in INTEGERS:
        low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
        third = high // 3
        fitting = [(high - 2, 1, 1), (third, third, third), (low, 0, 0), (high, low, 0)]
        too_large = [(high, 1, 0), (high, high, high), *[(low, -1, 0), (low, low, 0)] * (low < 0)]
        cases = fitting + too_large
        own = np.array([each[world.rank] for each in cases], dtype)
        sums = np.array([sum(each) for each in fitting], dtype)
        assert_same(world.all_reduced(own[: len(fitting)]), sums)
        assert_same(world.all_reduced(own, "min"), np.array(list(map(min, cases)), dtype))
        assert_same(world.all_reduced(own, "max"), np.array(list(map(max, cases)), dtype))
        means = np.array([float(Fraction(sum(each), 3)) for each in cases])
        np.testing.assert_array_max_ulp(world.all_reduced(own, "mean"), means, 1)
        for each in own[len(fitting) :]:
            with pytest.raises(gw.ArgumentError, match=rf"value\[0\] does not fit in {dtype}"):
                world.all_reduced([each])
    flags = np.arange(4) > world.rank
    assert_same(world.all_reduced(flags), np.arange(4))
    assert_same(world.all_reduced(flags, "mean"), np.arange(4) / 3)
    assert_same(world.all_reduced(flags, "min"), np.array([False, False, False, True]))
    assert_same(world.all_reduced(flags, "max"), np.array([False, True, True, True]))


def reduce_integers():
    world = gw.default_context().world
    reduce_numbers(world)
    reduce_integer_arrays(world)


def test_integers_and_bools_are_exact_or_refused():
    run_ranks(3, reduce_integers)


def disagree():
    world = gw.default_context().world
    is_odd = world.rank == 2
    table = np.zeros((2, 3), np.float32)
    for usual, odd, message in [
        ({"a": 1}, {"b": 1}, "value['a'] is a number on rank 0, but missing on rank 2"),
        ({"a": 1}, {"a": 1, "b": 1}, "value['b'] is missing on rank 0, but a number on rank 2"),
        ({1: 1}, {"1": 1}, "value[1] is a number on rank 0, but missing"),
        ([1, 2], [1], "value is a list of 2 on rank 0, but a list of 1 on rank 2"),
        ([[1], 2], [1, [2]], "value[0] is a list of 1 on rank 0, but a number"),
        ((1, 2), Pair(1, 2), "a tuple of 2 on rank 0, but a Pair(left, right)"),
        (Pair(1, 2), Pair(1, None), "value.right is a number on rank 0, but None"),
        (table, table.T, "float32[2, 3] on rank 0, but a NumPy array of float32[3, 2]"),
        (table, table.view(np.int32), "float32[2, 3] on rank 0, but a NumPy array of int32[2, 3]"),
        (table, gw.Tensor(table), "but a Tensor of float32[2, 3]"),
        (0, np.float32(0), "a number on rank 0, but a NumPy scalar of float32[]"),
    ]:
        with pytest.raises(gw.MismatchError) as caught:
            world.all_reduced(odd if is_odd else usual)
        assert message in str(caught.value)
    with pytest.raises(gw.MismatchError, match="reduction is 'sum' on rank 0, but 'max' on rank 2"):
        world.all_reduced(1, "max" if is_odd else "sum")

    loop = []
    loop.append(loop)
    for wrong, message in [
        ({"name": "x"}, "value['name'] is a str, but must be"),
        ([np.zeros(1, np.complex64)], "value[0] cannot be reduced: its dtype is complex64"),
        (np.ma.array([1.0], mask=[True]), "its mask would be lost"),
        (gw.Tensor.sparse((4, 2)), "a sparse tensor has no dense view"),
        ({float("nan"): 1, float("nan"): 2}, "keys that print alike"),
        (loop, "value contains itself"),
    ]:
        for value, start in (wrong, "value"), (wrong if is_odd else 1, "all_reduced on rank 2"):
            with pytest.raises(gw.ArgumentError) as caught:
                world.all_reduced(value)
            assert str(caught.value).startswith(start) and message in str(caught.value)
    with pytest.raises(gw.ArgumentError, match="reduction is 'average', but must be one of"):
        world.all_reduced(1, "average")
    assert world.all_reduced(world.rank) == 3


def test_every_rank_is_told_what_is_wrong_and_can_go_on():
    run_ranks(3, disagree)


class Foreign:
    """An array of a library that Gradwire does not know."""

    def __init__(self, array):
        self.array = np.from_dlpack(array).copy()

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __array_namespace__(self):
        return types.SimpleNamespace(from_dlpack=Foreign)


def reduce_dlpack_arrays():
    world = gw.default_context().world
    own = np.array([1, 2], np.float32) + world.rank
    on_gpu = gw.Tensor.zeros((2,), cuda_device=0)
    on_gpu.copy_from(own)
    bfloat16 = gw.Tensor((own.view(np.uint32) >> 16).astype(np.uint16)).view("bfloat16")
    foreign, on_gpu, bfloat16 = world.all_reduced([Foreign(own), on_gpu, bfloat16], "mean")
    assert foreign.array.tolist() == [1.5, 2.5]
    assert (bfloat16.dtype, *bfloat16.view("uint16").numpy()) == ("bfloat16", 0x3FC0, 0x4020)
    gw.Tensor(own).copy_from(on_gpu)
    assert (on_gpu.cuda_device, *own) == (0, 1.5, 2.5)


def test_dlpack_arrays_keep_their_class_and_device():
    run_ranks(2, reduce_dlpack_arrays, env=gpu_environment())

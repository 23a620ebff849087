"""What keeps the ranks' copies of a model equal, and what is each rank's own, on NumPy arrays."""

import numpy as np
import pytest

import gradwire
from gradwire import Optimizer, Parameters, Reducer, Tensor
from ranks import run_ranks


@pytest.fixture
def context():
    return gradwire.Context(rank=0, ranks=1)


def sgd_over(parameters, **options):
    optimizer = Optimizer(parameters, **options)
    optimizer.add_group("sgd", learning_rate=1)
    return optimizer


def place_gradients(shard):
    world = gradwire.default_context().world
    weights, gradient = np.zeros(1), np.array([4.0 * world.rank])
    parameters = Parameters({"w": weights})
    with Reducer(parameters):
        optimizer = sgd_over(parameters, shard=shard)
        for place in (
            lambda how: parameters.place_gradients({"w": gradient}, how),
            lambda how: parameters.place_addresses(["w"], [gradient.ctypes.data], how),
        ):
            place("partial" if world.rank else "replicated")
            with pytest.raises(gradwire.StateError, match='"w" .* not been averaged'):
                optimizer.step()
            world.all_reduce(gradient, "mean")
            place("replicated")
            optimizer.step()
    assert weights.tolist() == [-4]


def train_local_and_frozen_parameters(shard):
    world = gradwire.default_context().world
    rank, parameters = world.rank, Parameters()
    common, expert = np.full(20_000, float(rank)), np.full(1 + 7 * rank, float(rank))
    parameters.add("frozen", np.ones(1))
    parameters.add("common", common)
    parameters.add(f"expert {rank}", expert, local=True)
    parameters.commit()
    parameters.broadcast()
    reducer = Reducer(parameters, keys=[1, 2], require_all=True)
    optimizer = sgd_over(parameters, shard=shard, max_gradient_norm=100)
    with pytest.raises(gradwire.ArgumentError, match='"frozen" is not among'):
        reducer.buffer("frozen")
    with pytest.raises(gradwire.ArgumentError, match="each rank's own"):
        reducer.submit({2: np.ones_like(expert)})

    parameters.set_gradients({2: np.ones_like(expert)})
    reducer.buffer("common").numpy()[-1] = 8 * rank
    reducer.submit_buffers()
    reducer.finish()
    optimizer.step()
    assert (optimizer.report.gradient_norm, reducer.used()) == (5, [False, True, False])
    assert (common[0], common[-1], set(expert)) == (0, -4, {rank - 1})
    assert optimizer.slice(2) == range(expert.size)
    keepers = np.zeros(common.size, np.int32)
    keepers[optimizer.slice("common")] = 1
    world.all_reduce(keepers)
    assert set(keepers) == {1 if shard else 2}


def compare_checksums():
    world = gradwire.default_context().world
    parameters = Parameters({"same": np.ones(2), "drifted": np.array([1.0, world.rank])})
    parameters.add("own", np.ones(1 + world.rank), local=True)
    parameters.commit()
    parameters.set_gradients({"same": np.array([world.rank, 0.0])})
    for sample in 0, 9:
        mine, both = parameters.checksums(gradients=True, sample=sample), np.zeros((2, 6), "Q")
        world.all_gather(np.array(mine), both)
        assert np.flatnonzero(both[0] != both[1]).tolist() == [1, 3]
        assert np.flatnonzero(mine).tolist() == [0, 1, 3]
        assert parameters.checksums(["drifted"], sample=sample) == mine[1:2]


def meet_by_name():
    world = gradwire.default_context().world
    flags = np.array([world.rank, -world.rank], np.int64)
    world.named_barrier("save()", flags, wait=False).wait()
    assert flags.tolist() == [1, 0]
    world.named_barrier("load()", flags[:0] if world.rank else None)
    with pytest.raises(gradwire.ArgumentError, match="up to 64 int64"):
        world.named_barrier("save()", np.zeros(65, np.int64))
    with pytest.raises(gradwire.MismatchError, match=r"(?=.*save\(\))(?=.*step\(\))"):
        world.named_barrier("step()" if world.rank else "save()")


@pytest.mark.parametrize("shard", [False, True])
def test_a_partial_gradient_is_refused_on_every_rank_until_it_is_averaged(shard):
    run_ranks(2, place_gradients, shard)


@pytest.mark.parametrize("shard", [False, True])
def test_local_and_frozen_parameters_stay_out_of_the_reducer(shard):
    run_ranks(2, train_local_and_frozen_parameters, shard)


def test_checksums_differ_where_copies_do():
    run_ranks(2, compare_checksums)


@pytest.mark.parametrize("transport", ["shm", "ucx"])
def test_a_named_barrier_gives_the_largest_flags_or_both_names(transport):
    run_ranks(2, meet_by_name, transport=transport)


@pytest.mark.parametrize(("narrow", "expected"), [(False, 2052), (True, 2048)])
def test_16_bit_gradients_add_up_in_float32_unless_less_is_asked_for(context, narrow, expected):
    parameters = Parameters({"w": np.zeros(1, np.float16)}, group=context.world)
    reducer, last = Reducer(parameters, accumulate_in_16_bits=narrow), np.float16([1])
    for term in 2048, 1, 1, 1:
        reducer.accumulate([np.float16([term])])
    reducer.submit([last])
    reducer.finish()
    assert last.tolist() == [expected]


def test_a_master_keeps_what_a_16_bit_sum_loses_until_that_is_overwritten(context):
    total, master = np.float16([2048, 2048]), np.zeros(2, np.float32)
    for turn in range(4):
        if turn == 3:
            total[1] = 7
        Tensor(total).accumulate(np.float16([1, 1]), master, context)
    assert total.tolist() == master.tolist() == [2052, 8]
    with pytest.raises(gradwire.ArgumentError, match="master is float64"):
        Tensor(total).accumulate(total.copy(), np.zeros(2), context)


@pytest.mark.parametrize("shard", [False, True])
def test_an_optimizer_over_an_empty_list_takes_no_step(context, shard):
    optimizer = Optimizer(Parameters({}, group=context.world), shard=shard)
    with pytest.raises(gradwire.StateError, match="no parameters"):
        optimizer.step()


@pytest.mark.parametrize("shard", [False, True])
@pytest.mark.parametrize(("floor", "expected"), [(None, 1), (2**-10, 2**-10), (3, 3)])
def test_a_dynamic_loss_scale_stops_at_its_floor(context, floor, expected, shard):
    parameters = Parameters({"w": np.ones(1, np.float16)}, group=context.world)
    reducer = Reducer(parameters)
    options = {"loss_scale": 2**16, "dynamic_loss_scale": True, "max_skips": 0}
    optimizer = sgd_over(parameters, shard=shard, min_loss_scale=floor, **options)
    for _ in range(200):
        # Under a scale near 0 this would be 0, and pass for a step.
        with np.errstate(over="ignore"):
            reducer.submit([np.float16([1e20 * optimizer.report.loss_scale])])
        reducer.finish()
        optimizer.step()
    assert (optimizer.report.loss_scale, optimizer.steps("w")) == (expected, 0)

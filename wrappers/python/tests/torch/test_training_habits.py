"""Ordinary loops with something unusual in them, which end as they do in one stock process."""

import copy
import gc
import math
import weakref

import pytest
import torch
from torch import nn

import gradwire
import gradwire.torch as gwt
from one_weight import KINDS, OURS, Weights, sgd, step, wrapped
from shared_jobs import RANK, TWO, exactly, job_folder, on_ranks


@on_ranks(TWO)
def test_16_bit_gradients_add_up_in_float32():
    for kind in KINDS:
        for is_synced in (False, True):
            net, model, optimizer = wrapped(kind, Weights(dtype=torch.bfloat16))
            for x in (1, *[2**-8] * 31):
                model.require_backward_grad_sync = is_synced
                model(x).backward()
            model.require_backward_grad_sync = True
            model(2**-8).backward()
            optimizer.step()
            exactly(net.w, [-1.125])


def test_accumulate_dtype_asks_for_less():
    net = Weights(dtype=torch.bfloat16)
    model = gwt.DistributedDataParallel(net, accumulate_dtype=torch.bfloat16)
    for x in (1, *[2**-8] * 32):
        model(x).backward()
    exactly(net.w.grad, [1])


@on_ranks(TWO)
def test_a_dynamic_scale_that_no_loss_was_multiplied_by_is_refused():
    for kind in OURS:
        net, model, optimizer = wrapped(kind, loss_scale="dynamic")
        with pytest.raises(gradwire.StateError, match=r"optimizer\.scale\(loss\)"):
            step(model, optimizer)
        optimizer.zero_grad()
        (model((1, 3)[RANK]) * optimizer.report.loss_scale).backward()
        optimizer.step()
        exactly(net.w, [-2])


@on_ranks(TWO)
def test_a_dynamic_scale_has_a_floor():
    for kind in OURS:
        net = Weights(dtype=torch.float16)
        _, model, optimizer = wrapped(kind, net, loss_scale="dynamic", max_skips=0)
        for _ in range(200):
            optimizer.zero_grad()
            optimizer.scale(model(math.inf).float()).backward()
            optimizer.step()
            assert optimizer.report.skipped
        assert optimizer.report.loss_scale == 1


@on_ranks(TWO)
def test_momentum_that_is_turned_off_and_on_follows_torch():
    for momenta, last_update in (((0.9, 0, 0.9), 1.9), ((0, 0.9, 0.9), 1.9)):
        for kind in KINDS:
            net, model, optimizer = wrapped(kind, momentum=momenta[0])
            for momentum in momenta:
                optimizer.param_groups[0]["momentum"], before = momentum, net.w.item()
                step(model, optimizer, (1, 1))
            assert before - net.w.item() == pytest.approx(last_update), kind


def trained(make, steps):
    torch.manual_seed(0)
    net = nn.Linear(2, 2)
    optimizer = make(list(net.parameters()))
    for _ in range(steps):
        optimizer.zero_grad()
        net.weight.square().sum().backward()
        optimizer.step()
    return net.state_dict(), optimizer.state_dict()["state"]


def test_a_group_of_adamw_can_couple_its_decay():
    def make(module):
        return lambda all: module.AdamW(
            [{"params": all, "decoupled_weight_decay": False}], 0.1, weight_decay=5
        )

    torch.testing.assert_close(trained(make(gwt.optim), 3), trained(make(torch.optim), 3))


@pytest.mark.parametrize("steps", [0, 2])
def test_adagrads_state_dict_is_torchs(steps):
    def make(module):
        return lambda all: module.Adagrad(all, initial_accumulator_value=0.5)

    torch.testing.assert_close(trained(make(gwt.optim), steps), trained(make(torch.optim), steps))


@on_ranks(TWO)
def test_weights_with_a_pending_negation_are_refused():
    for kind in OURS:
        net, model, optimizer = wrapped(kind)
        step(model, optimizer)
        optimizer.zero_grad()
        model(1).backward()
        torch._C._set_neg(net.w, True)
        with pytest.raises(gradwire.UnsupportedError, match='"w" has a pending negation'):
            optimizer.step()


@on_ranks(TWO)
def test_a_compiled_function_may_call_backward():
    for kind in KINDS:
        net, model, optimizer = wrapped(kind)

        def train(x, model=model):
            model(x).backward()

        compiled = torch.compile(train, backend="eager")
        for _ in range(2):
            optimizer.zero_grad()
            compiled(torch.tensor((1.0, 3.0)[RANK]))
            optimizer.step()
        exactly(net.w, [-4])


@on_ranks(TWO)
def test_the_first_backward_pass_may_go_through_the_module():
    for kind in KINDS:
        net, _, optimizer = wrapped(kind)
        step(net, optimizer)
        exactly(net.w, [-2])


@on_ranks(TWO)
def test_parameters_may_be_replaced_after_wrapping():
    for kind in KINDS:
        net = Weights()
        model = gwt.DistributedDataParallel(net)
        net.load_state_dict({"w": torch.tensor([5.0 + RANK])}, assign=True)
        step(model, sgd(kind, model.parameters()))
        exactly(net.w, [3])


@on_ranks(TWO)
def test_a_gan_may_clear_each_models_gradients_just_before_its_own_pass():
    for kind in KINDS:
        (generator, generating, g_optimizer), (critic, judging, d_optimizer) = map(
            wrapped, [kind] * 2
        )
        nn.init.ones_(generator.w)
        for _ in range(2):
            d_optimizer.zero_grad()
            judging(generating((1, 3)[RANK]).detach()).backward()
            d_optimizer.step()
            g_optimizer.zero_grad()
            judging(generating((1, 3)[RANK])).backward()  # the critic gets gradients too
            g_optimizer.step()
        exactly(torch.cat([critic.w, generator.w]), [-12, 29])


def table(kind):
    net = nn.Embedding.from_pretrained(torch.zeros(3, 1), False, padding_idx=0, sparse=True)
    return wrapped(kind, net)


@on_ranks(TWO)
def test_a_pass_may_read_only_padding_or_no_row():
    for kind in KINDS:
        net, model, optimizer = table(kind)
        for rows in ([0], [1 + RANK]):
            model(torch.tensor(rows)).sum().backward()
        optimizer.step()
        optimizer.zero_grad(set_to_none=False)
        model(torch.tensor(([], [1])[RANK], dtype=torch.int64)).sum().backward()
        optimizer.step()
        exactly(net.weight.view(-1), [0, -1, -0.5])


@on_ranks(TWO)
def test_an_unsharded_optimizer_may_follow_a_sharded_one():
    for kind in KINDS:
        net, model, optimizer = wrapped("sharded")
        step(model, optimizer)
        del optimizer
        gc.collect()
        step(model, sgd(kind, model.parameters()))
        exactly(net.w, [-4])


def test_adding_groups_one_by_one_makes_the_engine_once(monkeypatch):
    made, make = [], gradwire.Optimizer.add_group
    monkeypatch.setattr(
        gradwire.Optimizer, "add_group", lambda *a, **k: made.append(1) or make(*a, **k)
    )
    for shard in (False, True):
        net = Weights(*(f"w{number}" for number in range(300)))
        model, (first, *rest) = gwt.DistributedDataParallel(net), net.parameters()
        optimizer = gwt.optim.SGD([first], 1, shard=shard)
        made.clear()
        for weights in rest:
            optimizer.add_param_group({"params": [weights]})
        step(model, optimizer)
        exactly(torch.cat(list(net.parameters())), [-1] * 300)
        assert len(made) < 2 * 300


@pytest.mark.parametrize("megabytes", [-1, math.inf, math.nan])
def test_a_bucket_size_out_of_range_is_refused(megabytes):
    with pytest.raises(gradwire.ArgumentError, match="bucket_cap_mb"):
        gwt.DistributedDataParallel(Weights(), bucket_cap_mb=megabytes)


@on_ranks(TWO)
def test_one_rank_may_keep_an_average_of_the_weights():
    for kind in KINDS:
        net, model, optimizer = wrapped(kind)
        average = copy.deepcopy(model) if RANK == 0 else None
        for _ in range(2):
            step(model, optimizer)
            if average is not None:
                average.module.w.detach().lerp_(net.w.detach(), 0.5)
        exactly(net.w, [-4])
        assert average is None or average.module.w == -2.5


@on_ranks(TWO)
def test_a_gradient_that_is_kept_outlives_the_next_backward_pass():
    for keep in (lambda grad: grad, lambda grad: grad.data, lambda grad: grad.view(1, 1)):
        net, model, optimizer = wrapped("whole", Weights("w", "rare"))
        model((1, 3)[RANK]).backward()
        kept = [keep(each.grad) for each in model.parameters()]
        optimizer.zero_grad()
        (net.w * 10 + (net.rare * 40 if RANK else 0)).sum().backward()
        exactly(torch.cat(kept).view(-1), [2, 2])
        optimizer.step()
        exactly(torch.cat([net.w, net.rare]), [-10, -20])
    net, model, optimizer = table("whole")
    model(torch.tensor([1])).sum().backward()
    kept = net.weight.grad
    for _ in range(3):
        optimizer.zero_grad()
        (5 * model(torch.tensor([2]))).sum().backward()
    exactly(kept.to_dense().view(-1), [0, 1, 0])


@on_ranks(TWO)
def test_training_goes_on_after_join_with_the_state_of_the_longest():
    for kind in KINDS:
        net, model, optimizer = wrapped(kind, momentum=0.5)
        with model.join(divide_by_initial_world_size=False):
            for _ in range(1 + RANK):
                step(model, optimizer, (2, 2))
        for _ in range(2):
            step(model, optimizer, (0, 0))
        exactly(net.w, [-2 - 3 - 1.5 - 0.75])


@on_ranks(TWO)
def test_ranks_may_list_the_parameters_in_different_orders():
    for kind in KINDS:
        model = gwt.DistributedDataParallel(net := Weights("a", "b", "frozen", "too"))
        nn.init.ones_(net.b), net.frozen.requires_grad_(False), net.too.requires_grad_(False)
        step(model, sgd(kind, list(net.parameters())[:: 1 - 2 * RANK]))
        exactly(torch.cat(list(net.parameters())), [-2, -1, 0, 0])


@on_ranks(TWO)
def test_a_cleared_16_bit_sum_is_gone_even_if_its_average_was_zero():
    net, model, optimizer = wrapped("whole", Weights(dtype=torch.bfloat16))
    for _ in range(2):
        model((256, -256)[RANK]).backward()
    optimizer.zero_grad(set_to_none=False)
    model(1).backward()
    exactly(net.w.grad, [1])


class SharpnessAware(torch.optim.SGD):
    """Each rank climbs along its own gradient, and takes the next one from there."""

    def step(self, closure):
        (weights,) = self.param_groups[0]["params"]
        weights.detach().add_(climb := weights.grad.clone())
        self.zero_grad()
        closure()
        weights.detach().sub_(climb + weights.grad)


@on_ranks(TWO)
def test_weights_may_differ_while_a_closure_runs():
    model = gwt.DistributedDataParallel(net := Weights())
    optimizer = SharpnessAware(net.parameters())
    with model.no_sync():
        model((1, 3)[RANK]).backward()
    optimizer.step(lambda: model(1).square().backward())
    exactly(net.w, [-4])


@on_ranks(TWO)
def test_a_functional_call_leaves_each_ranks_tensors_alone():
    _, model, _ = wrapped("whole")
    fast = torch.full((1,), 1.0 + RANK, requires_grad=True)
    exactly(torch.func.functional_call(model, {"module.w": fast}, 2), 2 + 2 * RANK)


@on_ranks(TWO)
def test_an_optimizer_outlives_a_wrapper_that_is_replaced():
    for kind in KINDS:
        net, model, optimizer = wrapped(kind, momentum=0.5)
        step(model, optimizer)
        step(gwt.DistributedDataParallel(net), optimizer)
        exactly(net.w, [-5])


@on_ranks(TWO)
def test_join_stands_in_with_the_optimizer_that_steps():
    net, model, first = wrapped("whole", momentum=0.5)
    later = sgd("whole", model.parameters())
    with model.join(divide_by_initial_world_size=False):
        for _ in range(1 + RANK):
            step(model, first, (2, 2))
    step(model, first, (0, 0))
    step(model, later, (1, 1))
    exactly(net.w, [-2 - 3 - 1.5 - 1])


def test_a_wrapper_lets_go_of_the_other_parameters_of_an_optimizer_that_is_gone():
    model, gone = gwt.DistributedDataParallel(net := Weights()), []
    for _ in range(3):
        other = nn.Parameter(torch.zeros(1))
        step(model, sgd("whole", [net.w, other]))
        gone.append(weakref.ref(other))
    gc.collect()
    assert [each() is None for each in gone] == [True, True, False]


@on_ranks(TWO)
def test_weights_may_lie_unaligned_in_a_file():
    def make():
        net = nn.Linear(2, 1)
        for each in net.parameters():
            memory = torch.frombuffer(bytearray(1 + each.nbytes), dtype=each.dtype, offset=1)
            each.data = memory.view(each.shape)
        net.bias.requires_grad_(False).data += 3
        return net

    for wrap in (gwt.DistributedDataParallel, gwt.FullyShardedDataParallel, lambda net: net):
        model, loaded = wrap(make()), make()
        optimizer = gwt.optim.SGD(model.parameters(), lr=1)
        model(torch.tensor([1.0, 2.0])).backward()
        optimizer.step()
        gwt.save(folder := job_folder() / "unaligned", model)
        loaded.bias.data.zero_()
        gwt.load(folder, loaded)
        exactly(loaded.weight, [[-1, -2]])
        exactly(loaded.bias, [3])

"""Programs that make replicas drift under other systems. Each ends right here, or is refused."""

import pickle

import pytest
import torch
from torch import nn
from torch.distributed.optim import _apply_optimizer_in_backward

import gradwire
import gradwire.torch as gwt
from one_weight import KINDS, OURS, Weights, sgd, step, wrapped
from shared_jobs import RANK, TWO, exactly, on_ranks, same_on_all_ranks


@on_ranks(TWO)
def test_a_last_pass_under_no_sync_is_averaged_by_the_step():
    for kind in KINDS:
        net, model, optimizer = wrapped(kind)
        model((1, 3)[RANK]).backward()
        with model.no_sync():
            model((2, 5)[RANK]).backward()
        optimizer.step()
        exactly(net.w, [-5.5])


@on_ranks(TWO)
def test_a_step_inside_no_sync_is_refused():
    for kind in KINDS[:2]:
        net, model, optimizer = wrapped(kind)
        with model.no_sync(), pytest.raises(gradwire.UnsupportedError, match="local SGD"):
            step(model, optimizer)
        exactly(net.w, [0])


@on_ranks(TWO)
def test_a_gradient_that_was_clipped_before_it_was_averaged_is_refused():
    for kind in KINDS[:2]:
        net, model, optimizer = wrapped(kind)
        with model.no_sync():
            model((1, 3)[RANK]).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 2)
        with pytest.raises(gradwire.MismatchError, match='gradient of parameter "w"'):
            optimizer.step()
        exactly(net.w, [0])


@on_ranks(TWO)
def test_a_step_inside_backward_is_refused():
    net = Weights()
    _apply_optimizer_in_backward(torch.optim.SGD, net.parameters(), {"lr": 1})
    with pytest.raises(gradwire.UnsupportedError, match='"w" is stepped'):
        gwt.DistributedDataParallel(net)
    for kind in KINDS:
        net, model, optimizer = wrapped(kind)
        net.w.register_post_accumulate_grad_hook(lambda _, step=optimizer.step: step())
        with pytest.raises(gradwire.UnsupportedError, match='"w" is stepped'):
            model((1, 3)[RANK]).backward()
        exactly(net.w, [0])


@on_ranks(TWO)
def test_a_rate_that_follows_each_ranks_own_loss_is_a_mismatch():
    for kind in KINDS:
        net, model, optimizer = wrapped(kind)
        plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=0)
        for loss in (2, (1, 3)[RANK]):
            step(model, optimizer)
            plateau.step(loss)
        with pytest.raises(gradwire.MismatchError, match=r"lr|learning_rate"):
            step(model, optimizer)
        exactly(net.w, [-4])


@on_ranks(TWO)
def test_a_step_that_one_rank_leaves_out_is_a_mismatch():
    for kind in KINDS[:2]:
        net, model, optimizer = wrapped(kind)
        step(model, optimizer)
        model(1).backward()
        with pytest.raises(gradwire.MismatchError, match=r"optimizer\.step\(\)"):
            optimizer.step() if RANK == 0 else model(1).backward()
        exactly(net.w, [-2])


@on_ranks(TWO)
def test_weights_that_one_rank_changes_are_a_mismatch():
    for kind in KINDS:
        for change in (lambda w: w.detach().add_(1), lambda w: w.data.add_(1)):
            net, model, optimizer = wrapped(kind)
            step(model, optimizer)
            if RANK == 1:
                change(net.w)
            with pytest.raises(gradwire.MismatchError, match='parameter "w" differs'):
                step(model, optimizer)


@on_ranks(TWO)
def test_weights_that_differ_only_by_rounding_become_rank_0s():
    for kind in KINDS:
        net, model, optimizer = wrapped(kind)
        step(model, optimizer)
        net.w.detach().add_(RANK * 2**-20)
        step(model, optimizer)
        exactly(net.w, [-4])
        net.w.detach().fill_((float("inf"), 1)[RANK])
        with pytest.raises(gradwire.MismatchError, match="differs between rank 0 and rank 1"):
            step(model, optimizer)


@on_ranks(TWO)
def test_one_optimizer_checks_each_of_its_wrappers():
    nets = Weights("a"), Weights("b")
    first, second = map(gwt.DistributedDataParallel, nets)
    optimizer = gwt.optim.SGD([nets[0].a, nets[1].b], 1)
    first(1).backward()
    with second.no_sync():
        second((1, 3)[RANK]).backward()
    optimizer.step()
    exactly(torch.cat([nets[0].a, nets[1].b]), [-1, -2])


@on_ranks(TWO)
def test_an_optimizers_parameter_that_no_wrapper_averages_is_a_mismatch():
    net, stray = Weights(), nn.Parameter(torch.zeros(1))
    model = gwt.DistributedDataParallel(net)
    optimizer = gwt.optim.SGD([("w", net.w), ("stray", stray)], 1)
    (model(1) + stray.sum() * RANK).backward()
    with pytest.raises(gradwire.MismatchError, match='"stray" differs.*nothing averages it'):
        optimizer.step()


@on_ranks(TWO)
def test_parameters_added_after_wrapping_start_as_rank_zeros():
    for kind in KINDS:
        for is_added_to_the_optimizer_first in (False, True):
            net, model, optimizer = wrapped(kind)
            step(model, optimizer)
            net.adapter = nn.Parameter(torch.full((1,), 10.0 + RANK))
            if is_added_to_the_optimizer_first:
                optimizer.add_param_group({"params": [net.adapter]})
            optimizer.zero_grad()
            loss = model((1, 3)[RANK])
            exactly(net.adapter, [10])
            if not is_added_to_the_optimizer_first:
                optimizer.add_param_group({"params": [net.adapter]})
            loss.backward()
            optimizer.step()
            exactly(torch.cat([net.w, net.adapter]), [-4, 8])


def with_expert():
    net = Weights("w", "expert")
    nn.init.constant_(net.expert, 10 * RANK)
    net._ddp_params_and_buffers_to_ignore = ["expert"]
    return net


@on_ranks(TWO)
def test_an_ignored_parameter_is_each_ranks_own():
    for kind in KINDS:
        net, model, optimizer = wrapped(kind, with_expert())
        step(model, optimizer)
        exactly(torch.cat([net.w, net.expert]), [-2, (-1, 7)[RANK]])


@on_ranks(TWO)
def test_each_ranks_own_parameter_counts_in_the_norm():
    for kind in OURS:
        net, model, optimizer = wrapped(kind, with_expert(), max_grad_norm=1)
        step(model, optimizer)
        assert optimizer.report.grad_norm == pytest.approx((2**2 + 1**2 + 3**2) ** 0.5)
        same_on_all_ranks(net.w)


class Caches(Weights):
    def __init__(self):
        super().__init__()
        self.register_buffer("a", None)
        self.register_buffer("b", None)

    def forward(self, x):
        if self.a is None:
            self.a, self.b = (torch.full((n,), n + 10.0 * RANK) for n in ((3, 5), (5, 3))[RANK])
        return super().forward(x)


@on_ranks(TWO)
def test_buffers_that_grow_to_other_shapes_stay_each_ranks_own():
    for kind in KINDS:
        net, model, optimizer = wrapped(kind, Caches())
        for _ in range(2):
            step(model, optimizer)
        exactly(torch.cat([net.a, net.b]), ([3] * 3 + [5] * 5, [15] * 5 + [13] * 3)[RANK])


@on_ranks(TWO)
def test_rows_that_max_norm_rescales_on_one_rank_are_rescaled_on_all():
    for kind in KINDS:
        table = nn.Embedding.from_pretrained(
            torch.full((3, 1), 4.0), False, max_norm=1, sparse=True
        )
        _, model, optimizer = wrapped(kind, table)
        model(torch.tensor([RANK])).sum().backward()
        optimizer.step()
        torch.testing.assert_close(table.weight.detach().view(-1), torch.tensor([0.5, 0.5, 4]))
        same_on_all_ranks(table.weight)


@on_ranks(TWO)
def test_the_hook_in_a_pickled_table_with_max_norm_keeps_its_name():
    table, model, _ = wrapped("whole", nn.Embedding(3, 1, max_norm=1))
    hook = pickle.loads(b"cgradwire.torch._replica.max_norm\n_note_rows\n.")
    assert list(pickle.loads(pickle.dumps(table))._forward_hooks.values()) == [hook]


@on_ranks(TWO)
def test_a_backward_pass_that_failed_and_runs_again_is_averaged():
    for kind in KINDS:
        net, model, optimizer = wrapped(kind)
        failures = [ValueError("once")]

        def fail_once(_, failures=failures):
            if failures:
                raise failures.pop()

        net.w.register_hook(fail_once)
        loss = model((1, 3)[RANK])
        with pytest.raises(ValueError, match="once"):
            loss.backward(retain_graph=True)
        loss.backward()
        if kind != "sharded":
            exactly(net.w.grad, [2])
        optimizer.step()
        exactly(net.w, [-2])


class Scaled(Weights):
    """Autograd saves the buffer, which each rank then replaces for its next pass."""

    def __init__(self):
        super().__init__()
        self.register_buffer("factor", torch.ones(1))

    def forward(self, x):
        self.factor = torch.full((1,), float(x))
        return (self.w * self.factor).sum()


@on_ranks(TWO)
def test_autograd_refuses_a_saved_buffer_that_a_broadcast_has_changed():
    for kind in KINDS:
        _, model, _ = wrapped(kind, Scaled())
        loss = model((1, 3)[RANK]) + model((2, 6)[RANK])
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


@on_ranks(TWO)
def test_two_passes_through_a_batch_norm_leave_its_buffers_where_they_are():
    net = nn.Sequential(nn.Linear(1, 1), nn.BatchNorm1d(1))
    model, mean = gwt.DistributedDataParallel(net), net[1].running_mean
    (model(torch.tensor([[1.0], [2 + RANK]])) + model(torch.ones(2, 1))).sum().backward()
    assert net[1].running_mean is mean
    same_on_all_ranks(mean)


@on_ranks(TWO)
@pytest.mark.filterwarnings("ignore:Using backward")
def test_a_penalty_on_the_gradient_has_one_processs_derivative():
    net, model, optimizer = wrapped("whole")
    nn.init.ones_(net.w)
    model((1, 3)[RANK]).square().backward(create_graph=True)  # the mean is 5 w**2
    exactly(net.w.grad, [10])
    penalty = net.w.grad.square().sum()  # 100 w**2
    optimizer.zero_grad()
    penalty.backward()
    exactly(net.w.grad, [200])
    net, model, optimizer = wrapped("sharded")
    model((1, 3)[RANK]).square().backward(create_graph=True)
    with pytest.raises(gradwire.StateError, match="shard=True"):
        net.w.grad.square()


@on_ranks(TWO)
def test_a_gradient_that_is_not_finite_on_one_rank_skips_the_step_on_all():
    for kind in OURS:
        net, model, optimizer = wrapped(kind, max_grad_norm=1)
        step(model, optimizer, (1, float("inf")))
        assert optimizer.report.skipped
        exactly(net.w, [0])


@on_ranks(TWO)
def test_torchs_optimizers_of_other_parameters_are_left_alone():
    _, model, _ = wrapped("torch")
    own = nn.Parameter(torch.zeros(1))
    optimizer = sgd("torch", [own])
    for _ in range(1 + RANK):
        own.grad = torch.ones(1)
        optimizer.step()
    exactly(own, [-1 - RANK])


@on_ranks(TWO)
def test_a_new_parameter_that_was_used_before_it_was_broadcast_is_a_mismatch():
    for kind in KINDS[:2]:
        net, model, optimizer = wrapped(kind)
        step(model, optimizer)
        net.adapter = nn.Parameter(torch.full((1,), 10.0 + RANK))
        with pytest.raises(gradwire.MismatchError, match='"adapter" differs'):
            step(net, sgd(kind, net.parameters()))


@on_ranks(TWO)
def test_gradients_are_still_taken_after_a_change_of_type_and_back():
    net, model, _ = run = wrapped("sharded")
    step(*run[1:])
    model.zero_grad()
    kept, net.w.data = net.w.data, net.w.data.double()
    net.w.data = kept
    model((-1, 5)[RANK]).backward()
    with pytest.raises(gradwire.StateError, match="max_grad_norm"):
        nn.utils.clip_grad_norm_(model.parameters(), 1)


@on_ranks(TWO)
def test_a_group_of_each_ranks_own_parameters_may_have_its_own_rate_and_steps():
    for kind in KINDS:
        model = gwt.DistributedDataParallel(net := with_expert())
        step(model, sgd(kind, [{"params": [net.w]}, {"params": [net.expert], "lr": 1 + RANK}]))
        exactly(torch.cat([net.w, net.expert]), [-2, (-1, 4)[RANK]])
        if kind != "sharded" and RANK == 1:
            sgd(kind, [net.expert]).step()
            exactly(net.expert, [1])


@on_ranks(TWO)
def test_a_row_that_max_norm_rescaled_wins_over_one_that_was_put_back():
    table = nn.Embedding.from_pretrained(torch.full((2, 1), 4.0), False, max_norm=1, sparse=True)
    _, model, optimizer = wrapped("whole", table, lr=0)
    with torch.no_grad():
        model(torch.tensor([0, 1]))
        table.weight.fill_(4)
    model(torch.tensor([RANK])).sum().backward()
    optimizer.step()
    torch.testing.assert_close(table.weight.detach(), torch.ones(2, 1))

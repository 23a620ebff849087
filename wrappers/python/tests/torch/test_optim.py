"""gwt.optim in one process, against torch.optim."""

import copy
import io

import pytest
import torch
from torch import nn

import gradwire
import gradwire.torch as gwt
from shared_jobs import exactly

RULES = [
    ("Adam", {"weight_decay": 0.1, "maximize": True}),
    ("Adam", {"weight_decay": 0.1, "decoupled_weight_decay": True, "betas": (0.8, 0.9)}),
    ("AdamW", {"amsgrad": True, "betas": (0.5, 0.5), "eps": 0.01}),
    ("SparseAdam", {"eps": 0.1}),
    ("SGD", {}),
    ("SGD", {"momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.9, "nesterov": True}),
    ("Adagrad", {"lr_decay": 0.1, "initial_accumulator_value": 0.5, "weight_decay": 0.1}),
]
each_rule = pytest.mark.parametrize(("name", "options"), RULES)


@pytest.fixture(autouse=True, params=["extension", "python"])
def with_and_without_the_extension(request, monkeypatch):
    if request.param == "python":
        monkeypatch.setattr(gwt._extension, "loaded", None)


def weights(dtype=torch.float32):
    random = torch.Generator().manual_seed(0)
    tensors = [torch.randn(shape, generator=random) for shape in ((7, 3), (33,), (2, 3, 4, 5))]
    tensors[2] = tensors[2].to(memory_format=torch.channels_last)
    return [nn.Parameter(tensor.to(dtype)) for tensor in tensors]


def ones(count=1, dtype=torch.float32):
    return nn.Parameter(torch.ones(count, dtype=dtype))


def step(optimizer, seed):
    """Gradients are row-major whatever their weights' strides, and one is sometimes absent."""
    random = torch.Generator().manual_seed(seed)
    parameters = [p for group in optimizer.param_groups for p in group["params"]]
    for p in parameters:
        p.grad = torch.randn(p.shape, generator=random).to(p.dtype)
        if type(optimizer).__name__ == "SparseAdam":
            rows = torch.randint(len(p), (len(p),), generator=random)
            p.grad = torch.sparse_coo_tensor(rows[None], p.grad, p.shape, check_invariants=True)
    if seed % 3 == 0:
        parameters[0].grad = None
    optimizer.step()


def through_a_file(value):
    file = io.BytesIO()
    torch.save(value, file)
    return torch.load(io.BytesIO(file.getvalue()))


def pair(name, options, dtype=torch.float32):
    """Our weights and optimizer, then torch's."""
    if name == "SparseAdam":
        ours, theirs = ([nn.Parameter(p.contiguous()) for p in weights(dtype)] for _ in range(2))
    else:
        ours, theirs = weights(dtype), weights(dtype)
    mine = getattr(gwt.optim, name)(ours, lr=0.05, **options)
    return ours, mine, theirs, getattr(torch.optim, name)(theirs, lr=0.05, **options)


@each_rule
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_each_rule_follows_torch_under_a_scheduler(name, options, dtype):
    ours, mine, theirs, reference = pair(name, options, dtype)
    for optimizer in (mine, reference):
        scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 12)
        for seed in range(10):
            step(optimizer, seed)
            scheduler.step()
    torch.testing.assert_close(ours, theirs)


@each_rule
def test_state_moves_to_torch_and_back(name, options):
    ours, mine, theirs, reference = pair(name, options)
    visitor = getattr(torch.optim, name)(ours)
    for seed, (optimizer, following) in enumerate([(mine, visitor), (visitor, mine)] * 2):
        for each in (optimizer, reference):
            step(each, 2 * seed + 1)
            step(each, 2 * seed + 2)
        following.load_state_dict(through_a_file(optimizer.state_dict()))
    torch.testing.assert_close(ours, theirs)


def test_a_cycle_of_momentum_and_a_tensor_for_the_rate():
    ours, theirs = weights(), weights()
    for optim, parameters in ((gwt.optim, ours), (torch.optim, theirs)):
        optimizer = optim.AdamW(parameters, lr=torch.tensor(0.1))
        scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=10)
        for seed in range(8):
            step(optimizer, seed)
            scheduler.step()
    torch.testing.assert_close(ours, theirs)


def test_groups_and_weights_may_change_between_steps():
    ours, theirs = weights(), weights()
    for optim, parameters in ((gwt.optim, ours), (torch.optim, theirs)):
        optimizer = optim.Adam(parameters[:1], lr=0.1)
        step(optimizer, 1)
        optimizer.add_param_group({"params": parameters[1:], "lr": 0.01, "name": "late"})
        step(optimizer, 2)
        parameters[0].data = parameters[0].data * 2
        step(optimizer, 4)
        parameters[2].data = parameters[2].data.contiguous()
        step(optimizer, 5)
        optimizer.state[parameters[0]]["exp_avg"] = torch.ones(7, 3)
        optimizer.state[parameters[1]]["exp_avg_sq"].mul_(4)
        del optimizer.state[parameters[2]]
        step(optimizer, 7)
        optimizer.param_groups[1]["params"].pop()
        step(optimizer, 8)
        assert optimizer.state[parameters[0]]["step"] == 6
    torch.testing.assert_close(ours, theirs)


def test_weights_that_shrink_in_place_are_refused():
    p = ones(8)
    optimizer = gwt.optim.Adam([("table", p)])
    step(optimizer, 1)
    p.data = p.data[:4]
    with pytest.raises(gradwire.ArgumentError, match=r'"table".*\[8\]'):
        step(optimizer, 1)


def test_weights_may_be_reshaped_in_place():
    p = nn.Parameter(torch.ones(2, 3))
    optimizer = gwt.optim.SGD([p], lr=1, momentum=0.5)
    for shape in ((2, 3), (6,), (1, 2, 3)):
        p.data = p.data.view(shape)
        p.grad = torch.ones(shape)
        optimizer.step()
    exactly(p, torch.full((1, 2, 3), -3.25))


def test_a_gradient_whose_memory_was_freed_is_refused():
    p = ones(4)
    p.grad = torch.ones(4)
    p.grad.untyped_storage().resize_(0)
    with pytest.raises(gradwire.UnsupportedError, match="has no memory"):
        gwt.optim.SGD([p], lr=1, weight_decay=1).step()
    exactly(p, [1] * 4)


def test_a_gradient_whose_negation_is_pending_keeps_its_sign():
    p = ones()
    (torch.complex(ones(), p).conj() * torch.tensor(1 + 2j)).real.sum().backward()
    assert p.grad.is_neg() and p.grad.item() == 2
    gwt.optim.SGD([p], lr=1).step()
    exactly(p, [-1])


def test_weights_whose_negation_is_pending_are_refused():
    with pytest.raises(gradwire.UnsupportedError, match="pending negation"):
        gwt.optim.SGD([nn.Parameter(torch.tensor([1 + 2j]).conj().imag)])


def test_a_gradient_of_lazy_zeros_is_zero_and_not_absent():
    p = ones(3)
    p.sgn().sum().backward()
    assert p.grad.data_ptr() == 0
    gwt.optim.SGD([p], lr=1, weight_decay=0.25).step()
    exactly(p, [0.75] * 3)


def test_a_parameter_may_be_replaced_by_an_equal_one():
    old, new = ones(), ones()
    optimizer = gwt.optim.SGD([old], lr=1)
    optimizer.param_groups[0]["params"][0] = new
    old.grad, new.grad = torch.ones(1), torch.ones(1)
    optimizer.step()
    exactly(torch.cat([old, new]), [1, 0])


def test_a_gradient_may_turn_sparse_and_then_touches_only_its_rows():
    table = nn.Parameter(torch.ones(2, 1))
    optimizer = gwt.optim.AdamW([table], lr=0.1, weight_decay=0.1)
    optimizer.step()
    table.grad = torch.tensor([[1.0], [0]]).to_sparse(1)
    optimizer.step()
    assert table[:, 0].tolist() == pytest.approx([0.89, 1])


def test_a_closure_runs_with_gradients_enabled():
    p = ones()
    optimizer = gwt.optim.Adam([p], lr=0.5)

    def closure():
        loss = (p * 3).sum()
        loss.backward()
        return loss

    with torch.no_grad():
        assert optimizer.step(closure) == 3
    assert p.item() == pytest.approx(0.5)


def test_a_step_tells_autograd_that_the_weights_changed():
    p, idle = ones(), ones()
    loss, other = (p * p).sum(), (idle * idle).sum()
    p.grad = torch.ones(1)
    gwt.optim.Adam([p, idle]).step()
    other.backward()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_torchs_gradient_scaler_steps_and_skips():
    p, scaler = ones(), torch.amp.GradScaler("cpu", init_scale=8)
    optimizer = gwt.optim.SGD([p], lr=0.25)
    for slope in (1, float("inf")):
        optimizer.zero_grad()
        scaler.scale((p * slope).sum()).backward()
        scaler.step(optimizer)
        scaler.update()
        exactly(p, [0.75])
    assert scaler.get_scale() == 4


def test_small_updates_add_up_in_the_master_and_survive_a_state_dict():
    p = ones(33, torch.bfloat16)
    p.grad = torch.ones_like(p)
    optimizer = gwt.optim.Adam([p], lr=0.001)
    for _ in range(10):
        optimizer.step()
        saved, optimizer = through_a_file(optimizer.state_dict()), gwt.optim.Adam([p])
        optimizer.load_state_dict(saved)
    assert optimizer.state[p]["master"].tolist() == pytest.approx([0.99] * 33)
    exactly(p, [0.98828125] * 33)


def test_weights_overwritten_behind_autograds_back_are_kept():
    p = ones(9, torch.bfloat16)
    p.grad = torch.ones_like(p)
    optimizer = gwt.optim.Adam([p], lr=0.5)
    optimizer.step()
    p.data.copy_(torch.full((9,), 4))
    optimizer.step()
    exactly(p, [3.5] * 9)


def test_a_deep_copy_trains_by_itself():
    ours = weights()
    optimizer = gwt.optim.AdamW(ours)
    step(optimizer, 1)
    twins, twin = copy.deepcopy((ours, optimizer))
    step(optimizer, 2)
    step(twin, 2)
    torch.testing.assert_close(twins, ours, rtol=0, atol=0)


def test_state_of_another_shape_is_refused_and_nothing_changes():
    ours, other = gwt.optim.Adam([("bias", ones(3))], lr=0.5), torch.optim.Adam([ones(1)])
    step(other, 1)
    with pytest.raises(gradwire.ArgumentError, match=r'"bias".*exp_avg'):
        ours.load_state_dict(other.state_dict())
    assert ours.param_groups[0]["lr"] == 0.5


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"capturable": True}, "capturable"),
        ({"differentiable": True}, "differentiable"),
        ({"offload": True}, "offload"),
        ({"lr": -1}, "learning_rate"),
        ({"betas": (0.9, 1)}, "beta2"),
        ({"max_grad_norm": 0}, "max_grad_norm"),
        ({"loss_scale": "auto"}, "loss_scale"),
        ({"shard": True}, "DistributedDataParallel"),
    ],
)
def test_a_bad_argument_is_refused(options, cause):
    with pytest.raises(gradwire.Error, match=cause):
        gwt.optim.Adam([ones()], **options)


@pytest.mark.parametrize(
    ("group", "cause"),
    [
        ({"momentum": 0.9}, "momentum"),
        ({"max_grad_norm": 1}, "max_grad_norm"),
        ({"rule": "Adamax"}, "Adamax"),
        ({"params": [("phase", ones(1, torch.complex64))]}, '"phase".*complex64'),
        ({"params": [("far", nn.Parameter(torch.ones(1, device="meta")))]}, '"far".*meta'),
    ],
)
def test_a_bad_group_is_refused_and_left_out(group, cause):
    optimizer = gwt.optim.Adam([("first", ones())])
    with pytest.raises(gradwire.Error, match=cause):
        optimizer.add_param_group({"params": [("second", ones())], **group})
    assert len(optimizer.param_groups) == 1


def test_lion_steps_by_the_sign():
    p = ones(17)
    p.grad = torch.full_like(p, 0.5)
    optimizer = gwt.optim.Lion([p], lr=0.1)
    optimizer.step()
    assert p.tolist() == pytest.approx([0.9] * 17)
    assert optimizer.state[p]["exp_avg"].tolist() == pytest.approx([0.005] * 17)


def test_a_group_may_have_a_rule_of_its_own():
    table, dense = nn.Parameter(torch.zeros(3, 2)), ones()
    groups = [{"params": [dense]}, {"params": [table], "rule": "RowwiseAdagrad", "lr": 1}]
    optimizer = gwt.optim.AdamW(groups, lr=0.5, weight_decay=0.1)
    table.grad, dense.grad = torch.tensor([[0, 0], [1, 7.0], [0, 0]]).to_sparse(1), torch.ones(1)
    optimizer.step()
    assert table.flatten().tolist() == pytest.approx([0, 0, -0.2, -1.4, 0, 0])
    assert dense.item() == pytest.approx(0.45)
    optimizer.load_state_dict(through_a_file(optimizer.state_dict()))
    optimizer.step()
    exactly(optimizer.state[table]["sum"].flatten(), [0, 50, 0])


def test_clipping_takes_one_norm_of_merged_rows_and_dense_gradients():
    table, dense = nn.Parameter(torch.zeros(2, 2)), nn.Parameter(torch.zeros(1))
    rows = [[1.0, 0], [2, 0]]
    table.grad = torch.sparse_coo_tensor([[1, 1]], rows, (2, 2), check_invariants=True)
    dense.grad = torch.tensor([4.0])
    optimizer = gwt.optim.SGD([table, dense], lr=1, max_grad_norm=1)
    optimizer.step()
    assert optimizer.report.grad_norm == pytest.approx(5)
    assert [*table[1].tolist(), dense.item()] == pytest.approx([-0.6, 0, -0.8], abs=1e-6)


def test_a_dynamic_loss_scale_skips_backs_off_and_is_saved():
    p = ones(1, torch.float16)
    optimizer = gwt.optim.SGD([("gain", p)], lr=0.25, loss_scale="dynamic")
    optimizer.scale(p.float().sum()).backward()  # 65536 is past fp16's range
    optimizer.step()
    report = optimizer.report
    assert (report.skipped, report.non_finite, report.loss_scale) == (True, "gain", 32768)
    exactly(p, [1])

    resumed = gwt.optim.SGD([p], loss_scale="dynamic")
    resumed.load_state_dict(through_a_file(optimizer.state_dict()))
    resumed.zero_grad()
    resumed.scale(p.float().sum()).backward()
    resumed.step()
    assert not resumed.report.skipped
    exactly(p, [0.75])


def test_too_many_skips_in_a_row_are_an_error_that_names_the_parameter():
    p = ones()
    p.grad = torch.tensor([float("nan")])
    optimizer = gwt.optim.Adam([("gain", p)], max_grad_norm=1, max_skips=3)
    optimizer.step()
    optimizer.step()
    with pytest.raises(gradwire.DivergedError, match="gain"):
        optimizer.step()

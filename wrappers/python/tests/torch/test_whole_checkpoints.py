"""A checkpoint has the whole state dict, and a load fills everything or changes nothing."""

import copy
import json
import random
import signal

import numpy as np
import pytest
import torch
import torch.distributed as dist
from safetensors.torch import load_file
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.nn.utils import prune
from torch.utils.checkpoint import checkpoint

import gradwire
import gradwire.torch as gwt
from one_weight import OURS, Weights, sgd, step, wrapped
from shared_jobs import RANK, TWO, exactly, job_folder, on_ranks
from test_replicas_stay_equal import Caches, with_expert


def saved_tensors(folder):
    return {
        key: each for path in folder.glob("*.safetensors") for key, each in load_file(path).items()
    }


def assert_refused(folder, model, *optimizers, match):
    def state():
        groups = [each.param_groups for each in optimizers]
        return copy.deepcopy([model.state_dict(), groups])

    before = state()
    with pytest.raises(gradwire.MismatchError, match=match):
        gwt.load(folder, model, *optimizers)
    torch.testing.assert_close(state()[0], before[0], rtol=0, atol=0)
    assert repr(state()[1]) == repr(before[1])


class Quantized(nn.Module):
    """Like a 4-bit layer: its state dict has a scale that is neither parameter nor buffer."""

    def __init__(self, value):
        super().__init__()
        self.weight = nn.Parameter(torch.full((2,), value, dtype=torch.uint8), requires_grad=False)
        self.scale = torch.tensor([float(value)])

    def _save_to_state_dict(self, destination, prefix, keep_vars):
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination[f"{prefix}weight.scale"] = self.scale.clone()


class Loadable(Quantized):
    def _load_from_state_dict(self, state, prefix, *rest):
        self.scale = state.pop(f"{prefix}weight.scale").clone()
        super()._load_from_state_dict(state, prefix, *rest)


def test_entries_that_are_neither_parameter_nor_buffer_are_saved(tmp_path):
    saved, loaded = (nn.Sequential(nn.Linear(1, 1), Loadable(value)) for value in (3, 5))
    gwt.save(tmp_path, saved)
    torch.testing.assert_close(saved_tensors(tmp_path), dict(saved.state_dict()))
    gwt.load(tmp_path, loaded)
    torch.testing.assert_close(loaded.state_dict(), saved.state_dict())


def test_an_entry_that_its_module_cannot_load_must_be_equal_already(tmp_path):
    saved, same, other = (nn.Sequential(nn.Linear(1, 1), Quantized(value)) for value in (3, 3, 5))
    gwt.save(tmp_path, saved)
    assert_refused(tmp_path, other, match='"1.weight.scale" differs')
    gwt.load(tmp_path, same)
    torch.testing.assert_close(same.state_dict(), saved.state_dict())


def with_buffer(buffer):
    net = nn.Linear(2, 2)
    net.register_buffer("extra", buffer)
    return net


class WithExtraState(nn.Linear):
    count = 0

    def get_extra_state(self):
        return self.count

    def set_extra_state(self, state):
        self.count = state


def test_what_the_file_lacks_is_refused(tmp_path):
    gwt.save(tmp_path, nn.Linear(2, 2))
    assert_refused(tmp_path, with_buffer(torch.ones(2, dtype=torch.complex64)), match='no "extra"')
    assert_refused(tmp_path, WithExtraState(2, 2), match='no "_extra_state"')


def test_what_a_module_has_no_place_for_is_refused_but_a_whole_module_may_be_left_off(tmp_path):
    saved = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    gwt.save(tmp_path, saved)
    assert_refused(tmp_path, nn.Sequential(nn.Linear(2, 2, bias=False)), match='has "0.bias"')
    gwt.load(tmp_path, body := nn.Sequential(nn.Linear(2, 2)))
    exactly(body[0].weight, saved[0].weight)


ODD_BUFFERS = {
    "gaps": lambda value: (torch.arange(6.0) + value)[::2],
    "complex": lambda value: torch.full((3,), 1j + value),
    "sparse": lambda value: (torch.eye(3) * value).to_sparse(),
    "float8": lambda value: torch.full((3,), value).to(torch.float8_e4m3fn),
    "empty": lambda value: torch.zeros(0, 3),
}


@pytest.mark.parametrize("make", ODD_BUFFERS.values(), ids=ODD_BUFFERS)
def test_any_buffer_loads_in_place(make, tmp_path):
    gwt.save(tmp_path, with_buffer(make(2)))
    buffer = make(4)
    gwt.load(tmp_path, with_buffer(buffer))
    torch.testing.assert_close(buffer, make(2), rtol=0, atol=0)


def test_a_buffer_with_gaps_takes_one_that_had_none(tmp_path):
    gwt.save(tmp_path, with_buffer(torch.arange(3.0)))
    gwt.load(tmp_path, with_buffer(buffer := torch.zeros(6)[::2]))
    exactly(buffer, [0, 1, 2])


def test_a_mismatch_anywhere_changes_nothing_anywhere(tmp_path):
    def make(width, length, lr):
        net = nn.Sequential(nn.BatchNorm1d(2), WithExtraState(2, 2), nn.Linear(2, width))
        net.register_buffer("phases", torch.randn(length, dtype=torch.complex64))
        net[1].count = lr
        net(torch.randn(4, 2))
        return net, gwt.optim.SGD(net.parameters(), lr, momentum=lr / 10)

    gwt.save(tmp_path, *make(2, 2, 1))
    assert_refused(tmp_path, *make(2, 3, 2), match="phases")
    assert_refused(tmp_path, *make(3, 2, 2), match='"2.(weight|bias)')
    assert_refused(tmp_path, *make(3, 2, 0), match='"2.(weight|bias)')


def test_a_model_that_has_no_shapes_yet_takes_the_files(tmp_path):
    gwt.save(tmp_path, saved := nn.Linear(3, 2))
    with pytest.raises(gradwire.UnsupportedError, match="no shape yet"):
        gwt.save(tmp_path, nn.LazyLinear(2))
    gwt.load(tmp_path, lazy := nn.LazyLinear(2))
    exactly(lazy.weight, saved.weight)


@pytest.mark.parametrize("has_a_hook", [False, True])
def test_tied_weights_refuse_a_file_where_they_differ(has_a_hook, tmp_path):
    def make(table, head):
        net = nn.ModuleDict({"table": nn.Embedding(1, 1), "head": nn.Linear(1, 1, bias=False)})
        nn.init.constant_(net.table.weight, table)
        net.head.weight = nn.Parameter(torch.full((1, 1), head)) if head else net.table.weight
        if has_a_hook:
            net.head.register_load_state_dict_post_hook(lambda *_: None)
        return net

    gwt.save(tmp_path, make(1, 2.0))
    assert_refused(tmp_path, make(5, None), match='"head.weight"')
    gwt.save(tmp_path, make(1, None))
    gwt.load(tmp_path, untied := make(5, 6.0))
    exactly(torch.cat(list(untied.parameters())), [[1], [1]])


@on_ranks(TWO)
def test_numpys_numbers_and_any_order_of_values_are_saved():
    for kind in OURS:
        _, model, optimizer = wrapped(kind, lr=np.float64(0.5))
        pairs = [("best", np.float32(1.5)), ("seen", {"a": np.int64(1), "b": {2, 1}})]
        pairs[1] = "seen", dict(sorted(pairs[1][1].items(), reverse=RANK == 1))
        gwt.save(job_folder() / "values", model, optimizer, values=dict(pairs[:: 1 - 2 * RANK]))
        _, model, optimizer = wrapped(kind)
        values = gwt.load(job_folder() / "values", model, optimizer)
        assert values == {"best": 1.5, "seen": {"a": 1, "b": {1, 2}}}
        assert optimizer.param_groups[0]["lr"] == 0.5
        with pytest.raises(gradwire.MismatchError, match=r"values\['loss'\] differs"):
            gwt.save(job_folder() / "values", model, values={"epoch": 1, "loss": RANK})


def test_a_value_that_could_not_be_loaded_is_named(tmp_path):
    deep = []
    for _ in range(100_000):
        deep = [deep]
    for value, cause in (
        ({"a": [print]}, r"\['v'\]\['a'\]\[0\]"),
        ([1 << 5000], r"\['v'\]\[0\]"),
        (deep, "nested more than 64"),
    ):
        with pytest.raises(gradwire.ArgumentError, match=cause):
            gwt.save(tmp_path, Weights(), values={"v": value})


def test_large_values_stay_out_of_the_manifest(tmp_path):
    state = {"state": {0: {"exp_avg": torch.randn(1 << 20)}}}
    gwt.save(tmp_path, Weights(), values={"optimizer": state})
    assert (tmp_path / "gradwire-manifest.json").stat().st_size < 2000
    torch.testing.assert_close(gwt.load(tmp_path, Weights()), {"optimizer": state})


@on_ranks(TWO)
def test_keys_are_the_modules_own_however_it_is_wrapped():
    compile, ours = lambda each: torch.compile(each, backend="eager"), gwt.DistributedDataParallel
    folder = job_folder() / "keys"
    for wrap in (
        lambda net: compile(ours(net)),
        lambda net: ours(compile(net)),
        lambda net: compile(nn.parallel.DistributedDataParallel(net)),
        lambda net: nn.Sequential(ours(compile(net[0])), net[1]),
    ):
        saved, loaded, bare = (nn.Sequential(nn.Linear(1, 1), nn.BatchNorm1d(1)) for _ in range(3))
        gwt.save(folder, wrap(saved))
        assert saved_tensors(folder).keys() == saved.state_dict().keys()
        gwt.load(folder, wrap(loaded))
        gwt.load(folder, bare)
        torch.testing.assert_close(
            [loaded.state_dict(), bare.state_dict()], [saved.state_dict()] * 2
        )


@on_ranks(TWO)
def test_a_save_by_one_rank_alone_is_a_mismatch_that_names_it():
    for kind in OURS:
        for is_unwrapped in (False, True):
            net, model, optimizer = wrapped(kind)
            step(model, optimizer)
            with pytest.raises(gradwire.MismatchError, match=r"gwt\.save"):
                if RANK == 0:
                    gwt.save(job_folder() / "alone", net if is_unwrapped else model, optimizer)
                step(model, optimizer)


@on_ranks(TWO)
def test_ranks_that_load_different_folders_are_a_mismatch_that_names_them():
    _, model, _ = wrapped("whole")
    for name in ("first", "second"):
        gwt.save(job_folder() / name, model)
    with pytest.raises(gradwire.MismatchError, match=r"first.*second|second.*first"):
        gwt.load(job_folder() / ("first", "second")[RANK], model)


class Noisy(nn.Module):
    """Draws on three generators, and runs one layer in two reentrant checkpoints."""

    def __init__(self):
        super().__init__()
        self.first, self.twice, self.norm = nn.Linear(8, 64), nn.Linear(64, 64), nn.BatchNorm1d(64)

    def forward(self):
        x = self.first(torch.randn(4, 8) * random.random() + np.random.rand())
        for _ in range(2):
            x = checkpoint(self.twice, nn.functional.dropout(x), use_reentrant=True)
        return (self.norm(x) + self.norm.running_mean).tanh().sum()


@on_ranks()
def test_a_resume_has_the_same_bits_with_dropout_and_each_ranks_own_buffers():
    def start(seed, shard):
        for generators in (torch.random.manual_seed, random.seed, np.random.seed):
            generators(10 * seed + RANK)
        model = gwt.DistributedDataParallel(Noisy(), broadcast_buffers=False, bucket_cap_mb=0.001)
        return model, gwt.optim.AdamW(model.parameters(), 0.1, shard=shard)

    def train(model, optimizer):
        for _ in range(3):
            optimizer.zero_grad()
            model().backward()
            optimizer.step()
        return model.state_dict()

    for shard in (False, True):
        train(*(run := start(0, shard)))
        gwt.save(job_folder() / "noisy", *run)
        expected = train(*run)
        gwt.load(job_folder() / "noisy", *(run := start(1, shard)))
        torch.testing.assert_close(train(*run), expected, rtol=0, atol=0)


def test_loading_the_weights_alone_leaves_the_generators(tmp_path):
    _, model, optimizer = wrapped("whole")
    gwt.save(tmp_path, model, optimizer)
    torch.rand(1)
    before = torch.get_rng_state()
    gwt.load(tmp_path, model)
    exactly(torch.get_rng_state(), before)


@on_ranks(TWO)
def test_each_ranks_own_parameters_and_buffers_are_saved_for_each():
    folder, alone = job_folder() / "experts", [dist.new_group([0]), dist.new_group([1])][RANK]
    for saver in OURS:
        _, model, optimizer = wrapped(saver, with_expert(), momentum=0.5)
        step(model, optimizer)
        gwt.save(folder, model, optimizer)
        for loader in OURS:
            net, model, optimizer = wrapped(loader, with_expert(), momentum=0.5)
            gwt.load(folder, model, optimizer)
            exactly(torch.cat([net.w, net.expert]), [-2, (-1, 7)[RANK]])
            step(model, optimizer, (0, 0))
            exactly(torch.cat([net.w, net.expert]), [-3, (-1.5, 5.5)[RANK]])
        model = gwt.DistributedDataParallel(with_expert(), process_group=alone)
        assert_refused(folder, model, match='"expert" was saved for each of 2 ranks')
        saved, model, optimizer = wrapped(saver, Caches())
        step(model, optimizer)
        gwt.save(folder, model, optimizer)
        net, model, optimizer = wrapped(saver, Caches())
        gwt.load(folder, model, optimizer)
        torch.testing.assert_close(net.state_dict(), saved.state_dict())


@on_ranks(TWO)
def test_a_save_writes_to_no_weight():
    for kind in OURS:
        net, model, optimizer = wrapped(kind)
        step(model, optimizer)
        kept, net.w.data = net.w.data, torch.tensor([10.0])
        gwt.save(job_folder() / "average", model, optimizer)
        exactly(saved_tensors(job_folder() / "average")["w"], [10])
        net.w.data = kept
        step(model, optimizer)
        exactly(net.w, [-4])


def swap(net):
    net[0], net[1] = net[1], net[0]


@on_ranks(TWO)
def test_state_follows_a_parameter_whose_name_changes():
    def train(model, optimizer):
        optimizer.zero_grad()
        model(torch.full((1, 2), 1.0 + RANK)).square().sum().backward()
        optimizer.step()

    def make(shard, change=lambda net: None):
        change(net := nn.Sequential(*(nn.Linear(2, 2) for _ in range(3))))
        model = gwt.DistributedDataParallel(net)
        return model, gwt.optim.Adam(model.parameters(), 0.1, shard=shard)

    changes = swap, lambda net: net.__delitem__(0), lambda net: prune.identity(net[1], "weight")
    for shard in (False, True):
        for change in changes:
            train(*(run := make(shard)))
            change(run[0].module)
            gwt.save(job_folder() / "renamed", *run)
            gwt.load(job_folder() / "renamed", *(resumed := make(shard, change)))
            for each in (run, resumed):
                train(*each)
            torch.testing.assert_close(resumed[0].state_dict(), run[0].state_dict(), rtol=0, atol=0)


@on_ranks(TWO)
def test_momentum_that_is_off_for_now_is_saved():
    for kind in OURS:
        _, model, optimizer = wrapped(kind, momentum=0.5)
        step(model, optimizer)
        optimizer.param_groups[0]["momentum"] = 0
        gwt.save(job_folder() / "momentum", model, optimizer)
        net, model, optimizer = wrapped(kind)
        gwt.load(job_folder() / "momentum", model, optimizer)
        optimizer.param_groups[0]["momentum"] = 0.5
        step(model, optimizer)
        exactly(net.w, [-5])


def test_frozen_weights_have_no_state(tmp_path):
    net = Weights("frozen", "w", dtype=torch.bfloat16)
    net.frozen.requires_grad_(False)
    optimizer = gwt.optim.AdamW(net.parameters())
    step(net, optimizer)
    gwt.save(tmp_path, net, optimizer)
    keys = json.loads((tmp_path / "gradwire-manifest.json").read_text())["tensors"]
    assert [key for key in keys if "frozen" in key] == ["frozen"]


def test_a_signal_handler_cannot_save_half_of_a_step(tmp_path, monkeypatch):
    net, model, optimizer = wrapped("sharded")
    gwt.save(tmp_path, model, optimizer)
    refusals = []

    def handler(*_):
        with pytest.raises(gradwire.StateError, match="set a flag") as refusal:
            gwt.save(tmp_path, model, optimizer)
        refusals.append(refusal)

    stepping = gradwire.native.gw_optimizer_step
    monkeypatch.setattr(
        gradwire.native,
        "gw_optimizer_step",
        lambda *a: signal.raise_signal(signal.SIGUSR1) or stepping(*a),
    )
    before = signal.signal(signal.SIGUSR1, handler)
    try:
        step(model, optimizer)
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert refusals and net.w == -1
    gwt.load(tmp_path, model, sgd("sharded", model.parameters()))
    exactly(net.w, [0])


def test_activation_checkpointing_changes_no_key(tmp_path):
    def make(wrap, **options):
        net = nn.Sequential(wrap(nn.Sequential(nn.Linear(2, 2, **options), nn.BatchNorm1d(2))))
        return net, gwt.optim.Adam(net.parameters())

    net, optimizer = make(checkpoint_wrapper)
    net(torch.randn(3, 2)).square().sum().backward()
    optimizer.step()
    gwt.save(tmp_path, net, optimizer)
    gwt.load(tmp_path, *(plain := make(lambda each: each)))
    torch.testing.assert_close(plain[0].state_dict(), net.state_dict())
    torch.testing.assert_close(plain[1].state_dict()["state"], optimizer.state_dict()["state"])
    assert_refused(tmp_path, make(checkpoint_wrapper, bias=False)[0], match='has "0.0.bias"')
    assert_refused(tmp_path, checkpoint_wrapper(nn.Linear(2, 2)), match='no "(weight|bias)"')


class Overriding(nn.Linear):
    count = 0

    def state_dict(self, *arguments, **named):
        return {**super().state_dict(*arguments, **named), "count": self.count}

    def load_state_dict(self, state, strict=True):
        self.count = state.pop("count")
        return super().load_state_dict(state, strict)


class WithCache(WithExtraState):
    def set_extra_state(self, state):
        self.count = self.bias.item()


def test_a_wrapped_models_own_methods_save_and_load_it(tmp_path):
    for kind in (Overriding, WithCache):
        saved, loaded = kind(1, 1), kind(1, 1)
        saved.count = saved.bias.item()
        gwt.save(tmp_path, gwt.DistributedDataParallel(saved))
        gwt.load(tmp_path, gwt.DistributedDataParallel(loaded))
        assert loaded.count == saved.count


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_scripted_module_is_saved(tmp_path):
    saved, loaded = (nn.Sequential(torch.jit.script(nn.Linear(1, 1))) for _ in range(2))
    gwt.save(tmp_path, saved)
    gwt.load(tmp_path, loaded)
    torch.testing.assert_close(loaded.state_dict(), saved.state_dict())


@on_ranks(TWO)
def test_each_rank_may_have_another_part_of_a_plain_model():
    saved, loaded = (nn.ModuleDict({f"part{RANK}": nn.BatchNorm1d(1)}) for _ in range(2))
    saved[f"part{RANK}"](torch.tensor([[1.0], [2 + RANK]]))
    gwt.save(job_folder() / "parts", saved)
    gwt.load(job_folder() / "parts", loaded)
    torch.testing.assert_close(loaded.state_dict(), saved.state_dict())


@on_ranks(TWO)
def test_the_state_of_torchs_optimizer_in_values_brings_the_generators_too():
    _, model, optimizer = wrapped("torch")
    torch.manual_seed(RANK)
    gwt.save(job_folder() / "stock", model, values={"optimizer": optimizer.state_dict()})
    expected = torch.rand(2)
    gwt.load(job_folder() / "stock", model)
    exactly(torch.rand(2), expected)


def test_the_users_own_entries_in_an_optimizers_state_are_saved(tmp_path):
    net, model, optimizer = wrapped("whole")
    optimizer.state[net.w]["seen"] = 3
    gwt.save(tmp_path, model, optimizer)
    net, model, optimizer = wrapped("whole")
    gwt.load(tmp_path, model, optimizer)
    assert optimizer.state[net.w] == {"seen": 3}


def test_a_refused_load_keeps_the_masters_and_the_weights_bits(tmp_path):
    def trained(width, **options):
        torch.manual_seed(width)
        net = nn.Sequential(nn.BatchNorm1d(2), nn.Linear(2, width)).bfloat16()
        net[0].register_state_dict_post_hook(
            lambda _, state, prefix, __: state.update(
                {f"{prefix}bias": state[f"{prefix}bias"].round()}
            )
        )
        optimizer = gwt.optim.Adam(net.parameters(), 0.01 * width, **options)
        net(torch.randn(4, 2).bfloat16()).exp().sum().backward()
        optimizer.step()
        return net, optimizer

    gwt.save(tmp_path, *trained(2, amsgrad=True))
    (net, optimizer), (expected, untouched) = trained(3), trained(3)
    assert_refused(tmp_path, net, optimizer, match='"1.(weight|bias)')
    exactly(net[0].bias, expected[0].bias)
    torch.testing.assert_close(
        optimizer.state_dict()["state"], untouched.state_dict()["state"], rtol=0, atol=0
    )

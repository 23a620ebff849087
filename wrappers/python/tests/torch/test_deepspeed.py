"""DeepSpeed scripts with only their import changed, against one process of stock PyTorch."""

import argparse
import json
from collections import OrderedDict

import pytest
import torch
from torch import nn

import gradwire.deepspeed as deepspeed
import gradwire.torch as gwt
from framework_jobs import ON_ONE_HOST, OVER_UCX, at_stage, close, new_folder
from gpu_jobs import as_a_framework_finds_it, gpu, on_gpus
from gradwire import ArgumentError, StateError, UnsupportedError
from gradwire.deepspeed.pipe import LayerSpec, PipelineModule, TiedLayerSpec
from rule_cases import PlainMuon
from sharded_models import Net, batch, same_weights
from shared_jobs import FOUR_WITHOUT_A_GROUP, RANK, RANKS, on_ranks

SIZES = {"train_micro_batch_size_per_gpu": 3, "gradient_accumulation_steps": 2}
SGD = {"optimizer": {"type": "SGD", "params": {"lr": 0.5, "momentum": 0.9}}}
WARMUP = {"warmup_min_lr": 0.1, "warmup_num_steps": 4, "warmup_type": "linear"}
CONFIG = {**SIZES, **SGD, "gradient_clipping": 0.2}
CONFIG["scheduler"] = {"type": "WarmupLR", "params": WARMUP}
RATES = 0.1, 0.1, 0.2, 0.3


class Steep(Net):
    """So that its gradients are clipped."""

    def forward(self, x):
        return 200 * super().forward(x)


def new_net(seed=0):
    torch.manual_seed(seed)
    return Steep()


def start(config, seed=RANK, **named):
    return deepspeed.initialize(model=new_net(seed), config=config, **named)[0]


def train(engine, steps, dtype=torch.float32):
    for seed in range(2 * steps.start, 2 * steps.stop):
        engine.backward(engine(batch(seed).to(engine.device, dtype)))
        engine.step()


def one_process(make=None, max_norm=0.2, rates=RATES):
    """The net after a step at each rate, and the last norm."""
    net = new_net()
    optimizer = make(net.parameters()) if make else torch.optim.SGD(net.parameters(), momentum=0.9)
    for step, rate in enumerate(rates):
        optimizer.param_groups[0]["lr"] = rate
        optimizer.zero_grad()
        seeds = 2 * step, 2 * step + 1
        losses = [net(batch(seed, rank)) for seed in seeds for rank in range(RANKS)]
        torch.stack(losses).mean().backward()
        norm = nn.utils.clip_grad_norm_(net.parameters(), max_norm)
        optimizer.step()
    return net, norm.item()


@on_ranks(ON_ONE_HOST, OVER_UCX)
def test_each_stage_follows_one_process_and_resumes_at_another():
    expected, norm = one_process()
    assert norm > 0.2
    for stage in range(4):
        engine, folder = start(CONFIG | at_stage(stage)), new_folder()
        assert engine.load_checkpoint(folder) == (None, None)
        train(engine, range(2))
        engine.save_checkpoint(folder, client_state={"epoch": 7})
        engine = start(CONFIG | at_stage((stage + 1) % 4), seed=5)
        assert engine.load_checkpoint(folder) == (str(folder / "global_step2"), {"epoch": 7})
        train(engine, range(2, 4))
        same_weights(engine._wrapper, expected)
        assert engine.get_global_grad_norm() == pytest.approx(norm, rel=1e-4)
        assert (engine.global_steps, engine.global_samples, engine.micro_steps) == (4, 48, 8)
        engine.save_16bit_model(folder)
        close(torch.load(folder / "pytorch_model.bin"), expected.state_dict())


@on_ranks(OVER_UCX)
def test_the_profiler_shows_gradwires_work():
    engine = start(CONFIG | at_stage(3))
    with torch.profiler.profile() as profile:
        train(engine, range(1))
    expected = "gather_weights", "reduce_scatter_gradients", "compare_replicas", "step"
    assert {each.name for each in profile.events()} >= {f"gradwire:{each}" for each in expected}


@on_gpus
def test_offloaded_state_and_weights_follow_one_process():
    on_cpu, expected = {"device": "cpu"}, one_process()[0]
    with_state = {"offload_optimizer": on_cpu}
    for zero in at_stage(2, **with_state), at_stage(3, **with_state, offload_param=on_cpu):
        with as_a_framework_finds_it():
            engine = start(CONFIG | zero)
        assert engine.device == gpu()
        train(engine, range(4))
        same_weights(engine._wrapper, expected)


@on_ranks(ON_ONE_HOST)
def test_the_programs_own_optimizer_wins():
    fused, on_cpu = deepspeed.ops.adam.FusedAdam, deepspeed.ops.adam.DeepSpeedCPUAdam
    options = {"lr": 0.01, "eps": 1e-3, "weight_decay": 0.1}
    for stage, ours, stock in (
        (3, lambda each: fused(each, **options), torch.optim.AdamW),
        (2, lambda each: on_cpu(each, **options, adamw_mode=False), torch.optim.Adam),
        (1, lambda each: torch.optim.AdamW(each, **options), torch.optim.AdamW),
        (0, lambda each: torch.optim.RMSprop(each, **options), torch.optim.RMSprop),
    ):
        config = {**SIZES, **SGD, "gradient_clipping": 0.2, **at_stage(stage)}
        made = ours((net := new_net(RANK)).parameters())
        engine, optimizer, *_ = deepspeed.initialize(model=net, optimizer=made, config=config)
        assert optimizer is made
        train(engine, range(2))
        expected = one_process(lambda each, kind=stock: kind(each, **options), rates=[0.01] * 2)
        same_weights(engine._wrapper, expected[0])
    with pytest.raises(UnsupportedError, match="no rule for this RMSprop"):
        start(SIZES | at_stage(3), optimizer=torch.optim.RMSprop)


@on_ranks(ON_ONE_HOST, OVER_UCX)
def test_16_bit_weights_follow_float32_and_an_overflow_is_skipped():
    expected, first = one_process()[0].state_dict(), new_net().state_dict()
    fp16 = {"fp16": {"enabled": True, "initial_scale_power": 8, "hysteresis": 1}}
    for stage in range(4):
        engine = start(CONFIG | fp16 | at_stage(stage))
        for factor in (1, 1e30 if RANK else 1):
            engine.backward(engine(batch(0).half()) * factor)
            engine.step()
        assert (engine.was_step_applied(), engine.skipped_steps) == (False, 1)
        assert (engine.loss_scale, engine.get_lr()) == (128, [0.1])
        train(engine, range(4), torch.float16)
        for key, each in gwt.full_state_dict(engine._wrapper).items():
            assert each.dtype == torch.float16
            close(each.float(), expected[key], 1e-3)
    assert (first["scale"] - expected["scale"]).abs() > 5e-3


@on_ranks(ON_ONE_HOST)
def test_buffers_and_batch_norms_keep_their_type_and_a_bare_backward_is_refused():
    net = nn.Sequential(nn.Linear(40, 4), nn.BatchNorm1d(4), nn.Linear(4, 1))
    net.register_buffer("frequencies", torch.tensor([1 / 3]))
    config = CONFIG | at_stage(3) | {"bf16": {"enabled": True}}
    engine = deepspeed.initialize(model=net, config=config)[0]
    assert [each.weight.dtype for each in net] == [torch.bfloat16, torch.float32, torch.bfloat16]
    assert net.frequencies == torch.tensor([1 / 3])
    engine(batch(0).bfloat16()).sum().backward()
    with pytest.raises(StateError, match=r"call engine\.backward"):
        engine.step()


@on_ranks(ON_ONE_HOST)
def test_a_sparse_table_trains_with_torchs_adagrad():
    def make():
        torch.manual_seed(0)
        return nn.Sequential(nn.EmbeddingBag(20, 4, sparse=True), nn.Linear(4, 1))

    rows = torch.randint(20, (16, 3), generator=torch.Generator().manual_seed(1))
    for stage in (0, 2):
        config = {"train_batch_size": 4, "sparse_gradients": True, **at_stage(stage)}
        net, reference = make(), make()
        ours, stock = (torch.optim.Adagrad(each.parameters(), 0.1) for each in (net, reference))
        engine, _, loader, _ = deepspeed.initialize(
            model=net, optimizer=ours, training_data=rows, config_params=config
        )
        order = torch.randperm(16, generator=torch.Generator().manual_seed(0))
        for mine, whole in zip(loader, rows[order].split(4), strict=True):
            engine.backward(engine(mine).square().mean() * 10)
            engine.step()
            stock.zero_grad()
            (reference(whole).square().mean() * 10).backward()
            norm = torch.cat([each.grad.to_dense().flatten() for each in reference.parameters()])
            for each in reference.parameters():  # DeepSpeed clips at 1 unless told not to
                each.grad *= min(1, 1 / norm.norm())
            stock.step()
        same_weights(engine._wrapper, reference)


@on_ranks(ON_ONE_HOST, OVER_UCX)
def test_the_command_line_and_gathered_parameters():
    (path := new_folder().with_suffix(f".{RANK}.json")).write_text(json.dumps(CONFIG | at_stage(3)))
    parser = deepspeed.add_config_arguments(argparse.ArgumentParser())
    args = parser.parse_args(["--deepspeed", "--deepspeed_config", str(path)])
    deepspeed.init_distributed()
    with deepspeed.zero.Init():
        net = new_net()
    with pytest.raises(ArgumentError, match="needs one of config"):
        deepspeed.initialize(args, net, config=CONFIG)
    engine = deepspeed.initialize(args, net)[0]
    assert (engine.zero_optimization_stage(), engine.train_batch_size()) == (3, 12)
    bias = engine.layers[1].bias
    with deepspeed.zero.GatheredParameters(bias, modifier_rank=0), torch.no_grad():
        if deepspeed.comm.get_rank() == 0:
            bias.fill_(3)
    with deepspeed.zero.GatheredParameters([bias]):
        assert bias.tolist() == [3] * 40


class Masked(nn.Linear):
    def forward(self, pair):
        hidden, mask = pair
        return super().forward(hidden).tanh() * mask, mask


def layers():
    def head(table, pair):
        return pair[0] @ table.weight.T

    def table(forward_fn):
        return TiedLayerSpec("words", nn.Embedding, 9, 4, forward_fn=forward_fn)

    first = table(lambda table, ids: (table(ids), ids[:, None] > 1))
    return [first, LayerSpec(Masked, 4, 4), LayerSpec(Masked, 4, 4), table(head)]


@on_ranks(FOUR_WITHOUT_A_GROUP)
def test_a_pipeline_with_tuples_and_tied_layers_follows_one_process():
    ids = torch.randint(9, (3, 2, 2, 3), generator=torch.Generator().manual_seed(0))
    loss_fn = nn.CrossEntropyLoss()
    for stage in (0, 1, 3):
        net = PipelineModule(layers(), 2, loss_fn=loss_fn, seed_layers=True, base_seed=0)
        assert net.parts == [0, 2, 4]
        config = {**SIZES, **SGD, "gradient_clipping": 0.1, **at_stage(stage)}
        engine = deepspeed.initialize(model=net, config=config)[0]
        built = nn.ModuleList()
        for at, each in enumerate(layers()[:3]):
            torch.manual_seed(at)
            built.append(each.build())
        stock = torch.optim.SGD(built.parameters(), 0.5, momentum=0.9)
        for step in ids:
            whole = step.flatten()
            hidden = built[2](built[1]((built[0](whole), whole[:, None] > 1)))[0]
            expected = loss_fn(hidden @ built[0].weight.T, (whole + 1) % 9)
            stock.zero_grad()
            expected.backward()
            nn.utils.clip_grad_norm_(built.parameters(), 0.1)
            stock.step()
            mine = [(each, (each + 1) % 9) for each in step[net.grid.replica]]
            close(engine.eval_batch(iter(mine)), expected.detach())
            close(engine.train_batch(iter(mine)), expected.detach())
        engine.save_checkpoint(folder := new_folder())
        before = engine.eval_batch(iter(mine))
        engine.train_batch(iter(mine))
        engine.load_checkpoint(folder)
        close(engine.eval_batch(iter(mine)), before)


@on_ranks(ON_ONE_HOST, OVER_UCX)
def test_muon_takes_the_matrices_but_for_embeddings_and_the_head():
    def make():
        torch.manual_seed(0)
        layers = {"embed": nn.Linear(40, 40), "body": nn.Linear(40, 6), "lm_head": nn.Linear(6, 1)}
        return nn.Sequential(OrderedDict(layers))

    reference = make()
    rest = [each for each in reference.parameters() if each is not reference.body.weight]
    plain = [PlainMuon([reference.body.weight], 0.02, 0)]
    plain += [torch.optim.AdamW(rest, 0.01, (0.9, 0.95), 1e-10, 0)]
    for seed in range(2):
        (sum(reference(batch(seed, r)).sin().sum() for r in range(RANKS)) / RANKS).backward()
        for each in plain:
            each.step()
            each.zero_grad()
    config = {"train_micro_batch_size_per_gpu": 3, "gradient_clipping": 0}
    config["optimizer"] = {"type": "Muon", "params": {"adam_lr": 0.01, "state_bits": 8}}
    for stage in (0, 3):
        engine = deepspeed.initialize(model=make(), config=config | at_stage(stage))[0]
        for seed in range(2):
            engine.backward(engine(batch(seed)).sin().sum())
            engine.step()
        assert [each.get("state_bits") for each in engine.optimizer.param_groups] == [None, 8]
        close(gwt.full_state_dict(engine.module), {} if RANK else reference.state_dict(), 1e-4)
    config["optimizer"]["params"]["per_head_muon"] = True
    with pytest.raises(UnsupportedError, match="per_head_muon"):
        deepspeed.initialize(model=make(), config=config)


@on_ranks(ON_ONE_HOST)
def test_trained_parameters_alone_are_saved_in_the_background():
    def engine_of(seed):
        torch.manual_seed(seed)
        net = nn.Sequential(nn.Linear(40, 6).requires_grad_(False), nn.Linear(6, 1))
        config = {"train_micro_batch_size_per_gpu": 3, "optimizer": {"type": "Adam"}}
        return deepspeed.initialize(model=net, config=config | at_stage(2))[0]

    first, second, folder = engine_of(0), engine_of(1), new_folder()
    frozen = second.module[0].weight.clone()
    first.save_checkpoint(folder, "a", exclude_frozen_parameters=True, background=True)
    first.wait_for_save()
    assert second.load_checkpoint(folder, load_module_strict=False)[0].endswith("a")
    close([each.weight for each in second.module], [frozen, first.module[1].weight], 0)

"""FullyShardedDataParallel over UCX, where each rank has shards and gathers a unit at a time."""

import contextlib
import copy
import dataclasses
import os
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.utils.checkpoint import checkpoint

import gathering_cases as cases
import gradwire
import gradwire.torch as gwt
from gradwire.torch._sharding import weights as sharded_weights
from gradwire.torch._sharding.units import UnitPlan
from sharded_models import (
    FOUR_OVER_UCX,
    FSDP,
    THREE_OVER_UCX,
    TWO_OVER_UCX,
    batch,
    optimizers,
    pair,
    private_megabytes,
    reference_pass,
    same_weights,
    step_on_tokens,
    train,
)
from shared_jobs import FOUR_WITHOUT_A_GROUP, RANK, RANKS, TWO, exactly, on_ranks

CPU = torch.device("cpu")
FOUR = FOUR_WITHOUT_A_GROUP, FOUR_OVER_UCX


@on_ranks(TWO_OVER_UCX)
def test_ranks_that_use_other_weights_of_one_unit_get_their_own_gradients():
    cases.other_weights_of_one_unit(CPU)


@on_ranks(TWO_OVER_UCX)
def test_ranks_that_take_other_paths_are_right_or_are_told_both_modules():
    cases.other_paths_are_right_or_named(CPU)


@on_ranks(THREE_OVER_UCX)
def test_a_model_on_the_meta_device_stays_tied():
    cases.from_the_meta_device(CPU)


@on_ranks(THREE_OVER_UCX)
def test_frozen_weights_are_recomputed_and_saved():
    cases.frozen_weights_are_recomputed_and_saved(CPU)


@on_ranks(THREE_OVER_UCX)
def test_a_weight_may_be_used_late_or_by_a_parent():
    cases.weights_are_used_late_or_by_a_parent(CPU)


@on_ranks(TWO_OVER_UCX)
def test_reads_and_writes_are_right_or_named_errors():
    cases.reads_and_writes_are_right_or_named(CPU)


@on_ranks(THREE_OVER_UCX)
def test_checkpoints_move_between_layouts():
    cases.checkpoints_move(CPU)


@dataclasses.dataclass(slots=True)
class Output:
    hidden: torch.Tensor


class Tapped(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Linear(40, 40), nn.LayerNorm(40))

    def forward(self, x):
        self.feature = super().forward(x)
        return Output(self.feature.tanh())


@on_ranks(TWO_OVER_UCX)
def test_hooks_of_others_keep_no_weights_that_are_then_dropped():
    def gradient(blocks, call, scope):
        x = hidden = batch(0).requires_grad_()
        with scope():
            for each in blocks:
                hidden = call(each, hidden).hidden
        return torch.autograd.grad(sum(each.feature[:, :9].sum() for each in blocks), x)

    def make():
        return nn.Sequential(Tapped(), Tapped()).requires_grad_(False)

    model, reference = pair(make, units=[Tapped])
    for way in (
        (lambda block, x: checkpoint(block, x, use_reentrant=False), contextlib.nullcontext),
        (lambda block, x: block(x), torch.autograd.graph.save_on_cpu),
    ):
        torch.testing.assert_close(gradient(model.module, *way), gradient(reference, *way))


@on_ranks(TWO_OVER_UCX)
def test_training_goes_on_after_ctrl_c_in_a_gather_or_a_drop():
    set_data = sharded_weights.set_data
    for point in range(0, 40, 3):
        model, reference = pair()
        optimizer, its_optimizer = optimizers(model, reference)
        left = iter(range(point, -1000, -1))

        def interrupting(*arguments, left=left):
            set_data(*arguments)
            if not next(left):
                raise KeyboardInterrupt

        patch = mock.patch.object(sharded_weights, "set_data", interrupting)
        with patch, pytest.raises(KeyboardInterrupt):
            model(batch(0)).backward()
        train(model, optimizer, reference, its_optimizer, range(2))


def test_the_largest_stage_of_a_model_is_divided_into_its_blocks():
    import transformers

    with torch.device("meta"):
        net = transformers.SwinModel(transformers.SwinConfig())
    plan, sizes = UnitPlan({"": net}, None), {}
    for each in net.parameters():
        unit = plan.unit_of[id(each)]
        sizes[unit] = sizes.get(unit, 0) + each.numel()
    assert max(sizes.values()) < 0.3 * sum(sizes.values())


@on_ranks(TWO_OVER_UCX)
def test_side_losses_penalties_and_stale_graphs_follow_one_process():
    cases.unusual_programs(CPU)


@on_ranks(TWO_OVER_UCX)
def test_no_rank_holds_more_than_its_shards_and_a_few_units():
    cases.other_weights_of_one_unit(CPU)  # so that what torch imports on demand is not counted
    with torch.device("meta"):
        net = nn.Sequential(*(nn.Linear(3000, 3000) for _ in range(16)))  # of 34 MiB
    before, peaks = private_megabytes(), []

    def init(module):
        getattr(module, "reset_parameters", int)()
        peaks.append(private_megabytes())

    model = FSDP(net, init=init)
    optimizer = gwt.optim.SGD(model.parameters(), lr=0.1)
    for weights in net.parameters():
        weights.register_hook(lambda _: peaks.append(private_megabytes()))
    for _ in range(2):
        model(batch(0, width=3000)).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
    # Half of the weights and of their gradients, three gathered units and three units' gradients.
    assert max(peaks) - before < (8 + 8 + 3 + 3) * 34.4


@on_ranks(THREE_OVER_UCX)
def test_with_whole_weights_ranks_may_make_any_passes():
    model, reference = pair(shard_weights=False)
    optimizer, its_optimizer = optimizers(model, reference)
    for step in range(3):
        for each in (optimizer, its_optimizer):
            each.zero_grad()
        for rank in range(RANKS):
            for number in range((rank + step) % 3):
                path = [rank, 3 + number]
                (reference(batch(number, rank), path) / RANKS).backward()
                if rank == RANK:
                    model(batch(number), path).backward()
        optimizer.step()
        its_optimizer.step()
    same_weights(model, reference)


@on_ranks(TWO, TWO_OVER_UCX)
def test_every_rule_has_the_bits_of_a_sharded_optimizer():
    def make():
        torch.manual_seed(0)
        return nn.Sequential(nn.Linear(40, 900), nn.Tanh(), nn.Linear(900, 64)).bfloat16()

    for rule in ("Adam", "AdamW", "SGD", "Adagrad", "RowwiseAdagrad", "Lion"):
        results = []
        for model in (gwt.DistributedDataParallel(make()), FSDP(make(), units=[nn.Linear])):
            kind = getattr(gwt.optim, rule)
            optimizer = kind(model.parameters(), lr=0.01, shard=True, max_grad_norm=0.1)
            if rule == "RowwiseAdagrad":
                optimizer.param_groups[0]["params"][2:] = []  # whose rows are of 900
            for seed in range(3):
                optimizer.zero_grad()
                model(batch(seed).bfloat16()).float().square().mean().backward()
                optimizer.step()
            results.append(gwt.full_state_dict(model))
        torch.testing.assert_close(*results, rtol=0, atol=0)


@on_ranks(TWO_OVER_UCX)
def test_a_row_wise_rule_refuses_shards_that_cut_rows():
    model = FSDP(nn.Linear(901, 200))
    with pytest.raises(gradwire.UnsupportedError, match=r'"weight" .* middle of its rows'):
        gwt.optim.RowwiseAdagrad(model.parameters()).step()


@on_ranks(*FOUR)
def test_a_grid_follows_one_process():
    model, reference = pair(shard_ranks=2)
    optimizer, its_optimizer = optimizers(model, reference)
    train(model, optimizer, reference, its_optimizer, range(2))
    for each in (optimizer, its_optimizer):
        each.param_groups[0]["params"].pop()  # so that the state moves to a new engine
        each.zero_grad()
    for net in (model, reference):
        net.zero_grad()
    for seed in range(2):
        model(batch(seed)).backward()
        reference_pass(reference, seed)
        norm = nn.utils.clip_grad_norm_(reference.parameters(), 1e-3)
        torch.testing.assert_close(model.clip_grad_norm_(1e-3), norm)
    optimizer.step()
    its_optimizer.step()
    with model.writing_weights(), torch.no_grad():
        model.scale.fill_(RANK + 1)
        reference.scale.fill_(1)
    same_weights(model, reference)
    optimizer.param_groups[0]["lr"] = 1 + RANK // 2
    with pytest.raises(gradwire.MismatchError, match="learning_rate"):
        optimizer.step()


@on_ranks(*FOUR)
def test_a_pipeline_shards_its_stages():
    grid = gwt.Grid(2)
    torch.manual_seed(0)
    reference = nn.Sequential(*(each for _ in range(6) for each in (nn.Linear(64, 64), nn.Tanh())))
    reference[10].weight = reference[0].weight
    its_optimizer = torch.optim.SGD(reference.parameters(), lr=0.5, momentum=0.9)
    folder = cases.new_folder()
    gathers = "GRADWIRE_TRANSPORT" in os.environ
    for at, schedule in enumerate(("1f1b", "gpipe", "zero_bubble")):
        stage = copy.deepcopy(reference[6 * grid.place : 6 * grid.place + 6])
        options = {"units": [nn.Linear], "shard_weights": not (gathers and at == 2)}
        model = gwt.Pipeline(
            stage,
            loss_fn=nn.functional.mse_loss,
            microbatches=3,
            schedule=schedule,
            grid=grid,
            tied={"ends": stage[4 * grid.place].weight},
            fully_sharded=options,
        )
        optimizer = gwt.optim.SGD(model.parameters(), lr=0.5, momentum=0.9, max_grad_norm=0.05)
        if at:
            gwt.load(folder, model, optimizer)
        for seed in range(2):
            x, y = torch.randn(2, 2, 6, 64, generator=torch.manual_seed(seed))
            for each in (optimizer, its_optimizer):
                each.zero_grad()
            loss = model.step(x[grid.replica], y[grid.replica])
            (its_loss := nn.functional.mse_loss(reference(x), y)).backward()
            torch.testing.assert_close(loss.float(), its_loss)
            nn.utils.clip_grad_norm_(reference.parameters(), 0.05)
            optimizer.step()
            its_optimizer.step()
        gwt.save(folder, model, optimizer)
        with model.gathered_weights():
            wanted = reference[6 * grid.place : 6 * grid.place + 6].state_dict()
            torch.testing.assert_close(stage.state_dict(), wanted)
    if gathers:
        with pytest.raises(gradwire.Error, match="zero-bubble"):
            gwt.Pipeline(nn.Linear(2, 2), schedule="zero_bubble", grid=grid, fully_sharded=True)


@on_ranks(TWO, TWO_OVER_UCX)
def test_a_hugging_face_model_with_lora_trains_and_generates_unchanged():
    from peft import LoraConfig, get_peft_model
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 128, "intermediate_size": 768, "num_hidden_layers": 3}
    config = LlamaConfig(vocab_size=2100, num_attention_heads=2, tie_word_embeddings=True, **sizes)
    lora = LoraConfig(
        target_modules=["q_proj", "v_proj"], init_lora_weights=False, task_type="CAUSAL_LM"
    )
    for reentrant in (False, True):
        reference = get_peft_model(LlamaForCausalLM(config), lora)
        net = copy.deepcopy(reference)
        net.gradient_checkpointing_enable({"use_reentrant": reentrant})
        net.enable_input_require_grads()
        model = FSDP(net)
        optimizer, its_optimizer = optimizers(model, reference)
        for seed in range(3):
            ids = torch.randint(2100, (RANKS, 2, 9), generator=torch.manual_seed(seed))
            step_on_tokens(model, optimizer, reference, its_optimizer, ids)
        same_weights(model, reference)
    options = {"max_new_tokens": 4, "min_new_tokens": 4, "do_sample": False}
    exactly(*(each.eval().generate(input_ids=ids[RANK], **options) for each in (model, reference)))
    dist.barrier()


@on_ranks(TWO_OVER_UCX)
def test_compiled_blocks_keep_no_gathered_weights():
    def block():
        return nn.Sequential(nn.Linear(600, 600), nn.LayerNorm(600), nn.Tanh())

    reference = nn.Sequential(*(block() for _ in range(4)))
    blocks = [
        torch.compile(each, backend="aot_eager", fullgraph=True)
        for each in copy.deepcopy(reference)
    ]
    model = FSDP(nn.Sequential(*blocks))
    optimizer, its_optimizer = optimizers(model, reference)
    for seed in range(3):
        for each in (optimizer, its_optimizer):
            each.zero_grad()
        loss = model(batch(seed, width=600)).mean()
        assert not model._replica.sharded.weights._viewed
        loss.backward()
        reference(torch.cat([batch(seed, rank, 600) for rank in range(RANKS)])).mean().backward()
        optimizer.step()
        its_optimizer.step()
    with model.gathered_weights():
        torch.testing.assert_close([*model.parameters()], [*reference.parameters()])

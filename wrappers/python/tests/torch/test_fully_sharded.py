"""FullyShardedDataParallel on one host, and what holds as well where weights are gathered."""

import contextlib
import copy
import gc
import itertools
import os
import random
import time

import pytest
import torch
import torch.distributed as dist
from torch import nn

import gradwire
import gradwire.torch as gwt
from sharded_models import (
    FSDP,
    THREE_OVER_UCX,
    TWO_OVER_UCX,
    Net,
    batch,
    net_with_buffers,
    optimizers,
    pair,
    private_megabytes,
    reference_pass,
    same_weights,
    saved_in_parts,
    step_on_tokens,
    train,
)
from shared_jobs import RANK, RANKS, THREE, TWO, exactly, job_folder, on_ranks, same_on_all_ranks

EVERYWHERE = TWO, THREE, TWO_OVER_UCX, THREE_OVER_UCX


@on_ranks(*EVERYWHERE)
def test_it_has_the_bits_of_a_sharded_optimizer():
    def make(dtype, sparse):
        torch.manual_seed(0)
        layers = [nn.EmbeddingBag(50, 12, sparse=sparse), nn.Unflatten(1, (3, 2, 2))]
        layers += [nn.Conv2d(3, 700, 2), nn.Flatten(), nn.Linear(700, 300), nn.Linear(300, 3)]
        return nn.Sequential(*layers).to(dtype, memory_format=torch.channels_last)

    clipped = {"max_grad_norm": 0.1, "loss_scale": "dynamic"}
    cases = (
        (torch.float32, {}, gwt.optim.AdamW),
        (torch.float64, {}, gwt.optim.Adagrad),
        (torch.float32, clipped, gwt.optim.Adam),
        (torch.bfloat16, clipped, gwt.optim.AdamW),
        (torch.float16, clipped, gwt.optim.SGD),
    )
    for (dtype, options, kind), sparse in itertools.product(cases, (False, True)):
        models = [gwt.DistributedDataParallel(make(dtype, sparse))]
        models.append(FSDP(make(dtype, sparse), shard_weights=False))
        if not sparse:  # a sharded table sums in another order: see test_tables.py
            models.append(FSDP(make(dtype, sparse)))
        reports = []
        for model in models:
            optimizer = kind(model.parameters(), lr=0.01, shard=True, **options)
            for seed in range(5):
                ids = torch.randint(50, (4, 3), generator=torch.manual_seed(10 * seed + RANK))
                optimizer.zero_grad()
                optimizer.scale(model(ids).float().square().mean()).backward()
                optimizer.step()
            reports.append(optimizer.report)
        assert all(report == reports[0] and not report.skipped for report in reports)
        for model in models[1:]:
            with model.gathered_weights():
                weights = model.state_dict()
            torch.testing.assert_close(weights, models[0].state_dict(), rtol=0, atol=0)


@on_ranks(TWO)
def test_ranks_that_use_different_weights_of_one_shape_get_their_own_gradients():
    net = nn.ParameterList([torch.zeros(5), torch.zeros(5)])
    FSDP(net)
    gc.collect()  # the model stays sharded without its wrapper
    optimizer = gwt.optim.SGD(net.parameters(), lr=1)
    (net[RANK] * [1, 10][RANK]).sum().backward()
    optimizer.step()
    exactly(net[0], [-0.5] * 5)
    exactly(net[1], [-5.0] * 5)


@on_ranks()
def test_ranks_may_take_any_paths_in_any_number_of_passes():
    model, reference = pair()
    optimizer, its_optimizer = optimizers(model, reference)
    chance = random.Random(5)
    for step in range(25):
        set_to_none, reentrant = chance.random() < 0.6, chance.choice([None, None, False, True])
        keeps_gradients = chance.random() < 0.15
        for each in () if keeps_gradients else (optimizer, its_optimizer):
            each.zero_grad(set_to_none=set_to_none)
        for rank in range(RANKS):
            for number in range(chance.randrange(4)):
                path, x = (
                    chance.choices(range(6), k=chance.randint(1, 5)),
                    batch(step, rank + number),
                )
                (reference(x, path) / RANKS).backward()
                if rank == RANK:
                    model(x.clone(), path, reentrant).backward()
        if step % RANKS == RANK:
            with torch.no_grad():
                torch.testing.assert_close(model(batch(0)), reference(batch(0)))
        optimizer.step()
        its_optimizer.step()
        same_weights(model, reference)


@on_ranks()
def test_timing_changes_no_bit():
    results = []
    for late in range(RANKS):
        model, reference = pair(lambda: Net(600))
        optimizer, _ = optimizers(model, reference)
        for number in range(3):
            time.sleep(0.05 * (late == RANK))
            model(batch(number, width=600), [RANK, 3, 4, 5, number]).backward()
        optimizer.step()
        results.append(model.state_dict())
    for each in results[1:]:
        torch.testing.assert_close(each, results[0], rtol=0, atol=0)


@on_ranks(TWO)
def test_a_rank_that_waits_elsewhere_holds_up_no_backward_pass():
    net = nn.ParameterList([torch.zeros(3 << 20) for _ in range(2)])
    model = FSDP(net)
    optimizer = gwt.optim.SGD(model.parameters(), lr=1)
    if RANK == 1:
        sum(each.sum() for each in net).backward()
    dist.barrier()
    optimizer.step()
    for each in net:
        exactly(each, torch.full_like(each, -0.5))


@on_ranks(TWO)
def test_no_rank_has_the_weights_or_their_gradients_to_itself():
    def make():
        return nn.Sequential(*(nn.Linear(3000, 3000) for _ in range(8)))  # of 34 MiB

    with torch.device("meta"):
        net = make()
    before, peaks = private_megabytes(), []

    def init(module):
        peaks.append(private_megabytes())
        getattr(module, "reset_parameters", int)()

    model = FSDP(net, init=init)
    optimizer = gwt.optim.SGD(model.parameters(), lr=0.1)
    for weights in net.parameters():
        weights.register_hook(lambda _: peaks.append(private_megabytes()))
    model(batch(0, width=3000)).sum().backward()
    optimizer.step()
    assert max(*peaks, private_megabytes()) - before < 3 * 34


@on_ranks(*EVERYWHERE)
def test_two_optimizers_may_zero_each_others_gradients():
    model, reference = pair()
    made = [
        [kind(part.parameters(), lr=0.5) for part in (net.layers[1], net.layers[2])]
        for kind, net in ((gwt.optim.SGD, model), (torch.optim.SGD, reference))
    ]
    for seed in range(6):  # as in a GAN, each pass reaches both
        ours, theirs = (each[seed % 2] for each in made)
        train(model, ours, reference, theirs, [seed])


@on_ranks(TWO, TWO_OVER_UCX)
def test_a_gradient_that_one_rank_alone_zeroes_is_an_error():
    model, reference = pair()
    optimizer, its_optimizer = optimizers(model, reference)
    model(batch(0)).backward()
    if RANK == 0:
        optimizer.zero_grad()
    for _ in range(2):
        with pytest.raises(gradwire.MismatchError, match=r"rank 1's gradient of .*scale.* is lost"):
            optimizer.step()
    train(model, optimizer, reference, its_optimizer, range(2))


@on_ranks(*EVERYWHERE)
def test_clipping_follows_torch():
    model, reference = pair()
    optimizer, its_optimizer = optimizers(model, reference)
    for seed, (most, order) in enumerate([(1e-4, 2), (100, 2), (1e-5, float("inf")), (1e-3, 1)]):
        for each in (optimizer, its_optimizer):
            each.zero_grad()
        model(batch(seed)).backward()
        reference_pass(reference, seed)
        norm = nn.utils.clip_grad_norm_(reference.parameters(), most, order)
        torch.testing.assert_close(model.clip_grad_norm_(most, order), norm, rtol=1e-5, atol=0)
        optimizer.step()
        its_optimizer.step()
        same_weights(model, reference)
    with pytest.raises(gradwire.StateError, match="the wrapper's clip_grad_norm_"):
        nn.utils.clip_grad_norm_(model.parameters(), 1)
    with pytest.raises(gradwire.UnsupportedError, match="AdamW cannot step"):
        torch.optim.AdamW(model.parameters()).step()


@on_ranks(*EVERYWHERE)
def test_frozen_weights_may_be_recomputed_saved_and_thawed_within_a_window():
    def make():
        net = Net()
        net.layers[1:].requires_grad_(False)
        return net

    for reentrant in (False, True):
        model, reference = pair(make)
        optimizer, its_optimizer = optimizers(model, reference)
        train(model, optimizer, reference, its_optimizer, range(2), reentrant=reentrant)
        whole = gwt.full_state_dict(model)
        torch.testing.assert_close(whole, reference.state_dict() if RANK == 0 else {})
        assert RANK or whole["twin.weight"] is whole["layers.0.weight"]
        for seed in range(2):
            model(batch(seed)).backward()
            reference_pass(reference, seed)
            for net in (model, reference):
                net.layers[2].requires_grad_(True)
        optimizer.step()
        its_optimizer.step()
        same_weights(model, reference)


@on_ranks()
def test_a_write_counts_once_inside_its_scope_and_is_an_error_outside():
    model, reference = pair()
    model.layers[3].requires_grad_(False)
    reference.layers[3].requires_grad_(False)
    optimizer, its_optimizer = optimizers(model, reference)
    with model.writing_weights(), torch.no_grad():
        for ours, theirs in zip(model.parameters(), reference.parameters(), strict=True):
            ours.mul_(0.5 + RANK)
            theirs.mul_(0.5)
    with pytest.raises((KeyError, gradwire.AbortedError)), model.writing_weights():
        model.scale.data.zero_()
        {0: "is fine"}[RANK]
    train(model, optimizer, reference, its_optimizer, range(2))
    model.layers[1].weight.data.clamp_(-9, 9)  # which changes nothing
    train(model, optimizer, reference, its_optimizer, range(2))
    for layer, rank in ((1, RANK), (3, RANKS - 1)):
        if rank == RANK:
            model.layers[layer].weight.detach().numpy()[7, 7] = 3
        with pytest.raises(gradwire.StateError, match=f'"layers.{layer}.weight" is fully sharded'):
            optimizer.step()
        with model.writing_weights():
            reference.layers[layer].weight.data[7, 7] = float(model.layers[layer].weight.data[7, 7])
        dist.broadcast(reference.layers[layer].weight.data, 0)
        train(model, optimizer, reference, its_optimizer, range(2))


@on_ranks(TWO)
def test_a_scope_covers_buffers_and_weights_that_are_not_sharded():
    saved = nn.BatchNorm1d(2).state_dict()
    saved = {key: each + 5 for key, each in saved.items()}
    for shard_weights in (True, False):
        model = FSDP(nn.BatchNorm1d(2), shard_weights=shard_weights)
        with model.writing_weights():
            if RANK == 0:
                model.module.load_state_dict(saved)
        with pytest.raises(KeyError), model.writing_weights():
            model.module.reset_parameters()
            raise KeyError
        torch.testing.assert_close(model.module.state_dict(), saved)


@on_ranks(TWO)
def test_a_failed_pass_loses_no_gradient():
    def fail(_):
        raise KeyError

    net = nn.ParameterList([torch.zeros(1), torch.zeros(1)])
    optimizer = gwt.optim.SGD(FSDP(net).parameters(), lr=1)
    net[0].backward()
    with net[0].register_post_accumulate_grad_hook(fail), pytest.raises(KeyError):
        (2 * net[0]).backward()
    optimizer.step()
    exactly(net[0], [-3])

    optimizer.zero_grad()
    with net[0].register_hook(fail if RANK else torch.clone), contextlib.suppress(KeyError):
        (net[0] * 1 + net[1] * 1).backward()
    optimizer.zero_grad()
    (net[0] + net[1]).backward()
    optimizer.step()
    exactly(torch.cat([*net]), [-4, -1])


@on_ranks(TWO)
def test_a_gradient_whose_sum_is_gone_is_an_error_until_it_is_zeroed():
    def stash(model):
        kept, model.scale.grad = model.scale.grad, None
        model(batch(0)).backward()
        model.scale.grad = kept
        return model

    def replace_a_layer(model):
        model.layers[1] = copy.deepcopy(model.layers[1])
        return model

    for change in (stash, replace_a_layer, lambda model: FSDP(model.module)):
        model, reference = pair()
        model(batch(0)).backward()
        model = change(model)
        optimizer, its_optimizer = optimizers(model, reference)
        with pytest.raises(gradwire.StateError, match=r'"scale" is gone'):
            optimizer.step()
        train(model, optimizer, reference, its_optimizer, range(2))


@on_ranks(TWO)
def test_a_rank_may_be_alone_in_the_first_pass_and_under_a_loss_scale():
    model = FSDP(nn.Linear(1, 1, bias=False))
    before = model.weight.detach().clone()
    optimizer = gwt.optim.SGD(model.parameters(), lr=1, loss_scale="dynamic")
    if RANK == 0:
        model(torch.ones(1)).backward()  # and thrown away
    dist.barrier()
    optimizer.zero_grad()
    optimizer.step()
    if RANK == 1:
        optimizer.scale(model(torch.ones(1))).backward()
    optimizer.step()
    exactly(model.weight, before - 0.5)


@on_ranks(*EVERYWHERE)
def test_checkpoints_move_between_kinds_of_sharding():
    class Hooked(Net):
        def __init__(self):
            super().__init__()
            self.layers[2].register_load_state_dict_post_hook(lambda *_: None)

    folder = job_folder() / "fully sharded"
    model, reference = pair(Hooked)
    optimizer, its_optimizer = optimizers(model, reference)
    train(model, optimizer, reference, its_optimizer, range(2))
    for wrap in (
        gwt.DistributedDataParallel,
        FSDP,
        lambda net: FSDP(net, shard_weights=False),
        FSDP,
    ):
        gwt.save(folder, model, optimizer)
        model = wrap(Hooked())
        optimizer, _ = optimizers(model, reference)
        gwt.load(folder, model, optimizer)
        train(model, optimizer, reference, its_optimizer, range(2))


@on_ranks(TWO)
def test_a_copy_and_a_second_wrapper_train_on_their_own():
    model, reference = pair()
    frozen = copy.deepcopy(model.module)
    before = copy.deepcopy(reference.state_dict())
    optimizer, its_optimizer = optimizers(model, reference)
    train(model, optimizer, reference, its_optimizer, range(2))
    for wrap in (FSDP, copy.deepcopy):
        model = wrap(model.module if wrap is FSDP else model)
        model(batch(0))
        optimizer, its_optimizer = optimizers(model, reference)
        train(model, optimizer, reference, its_optimizer, range(2))
    torch.testing.assert_close(frozen.state_dict(), before, rtol=0, atol=0)


@on_ranks()
def test_a_model_on_the_meta_device_is_filled_from_files_or_by_a_function():
    make = net_with_buffers

    def init(module):
        for weights in module.parameters(recurse=False):
            nn.init.normal_(weights, std=0.2)
        if isinstance(module, nn.BatchNorm1d):
            module.reset_running_stats()
            module.running_mean = torch.zeros(3)

    reference = make("cpu")
    reference.norm.running_mean += 2
    state = {key: each for key, each in reference.state_dict().items() if key != "layers.0.weight"}
    folder = saved_in_parts(state, job_folder() / "in parts")
    for shard_weights in (True, False):
        net = make()
        tied = net.twin.weight
        model = FSDP(net, weights=folder, shard_weights=shard_weights)
        assert net.twin.weight is net.layers[0].weight is tied
        same_weights(model, reference)
    optimizer, its_optimizer = optimizers(model, reference)
    train(model, optimizer, reference, its_optimizer, range(2))

    torch.manual_seed(3 + RANK)
    model = FSDP(make(), init=init)
    torch.manual_seed(3)
    same_weights(model, reference.apply(init))

    net = make()
    net.head, net.kept = nn.Linear(2, 2, device="meta"), nn.Parameter(torch.ones(2))
    FSDP(net, weights=folder, init=init, strict=False)
    exactly(net.norm.running_mean, [2, 2, 2])
    exactly(net.kept, [1, 1])
    same_on_all_ranks(net.head.weight)
    assert net.head.weight.all()


@on_ranks(TWO)
def test_a_hook_from_the_meta_device_still_runs():
    net = nn.Linear(1, 1, bias=False, device="meta")
    net.weight.register_hook(lambda gradient: 3 * gradient)
    model = FSDP(net, init=lambda module: module.weight.zero_())
    optimizer = gwt.optim.SGD(model.parameters(), lr=1)
    model(torch.ones(1)).backward()
    optimizer.step()
    exactly(net.weight, [[-3]])


@on_ranks(TWO, TWO_OVER_UCX)
def test_what_cannot_be_sharded_is_refused_by_name_on_all_ranks():
    state = {"weight": torch.ones(2, 2), "0": torch.ones(1, dtype=torch.int8)}
    folder = saved_in_parts(state, job_folder() / "few")
    masked, viewed = nn.Module(), nn.Linear(2, 2)
    masked.mask = nn.Buffer(torch.ones(2, dtype=torch.bool, device="meta"))
    viewed.column = viewed.weight.detach()[:, 1]
    sharing = nn.ParameterList([flat := torch.ones(4), flat[2:]])
    for net, options, message in (
        (nn.Linear(2, 2, device="meta"), {}, '"weight" is on the meta device: pass weights='),
        (nn.Linear(2, 2, device="meta"), {"weights": folder, "init": id}, '"bias" is not in.*"0"'),
        (nn.ParameterList([torch.ones(1)]), {"weights": folder}, "quantized to I8"),
        (masked, {"init": id}, '"mask" .* init left it out'),
        (viewed, {}, '"weight" and "column" share memory'),
        (nn.Linear(2, 3, device="meta"), {"weights": folder}, r"shape \[3, 2\], but \[2, 2\]"),
        (nn.Linear(2, 2), {"weights": folder / "absent"}, "no safetensors weights at"),
        (nn.Linear(2, 2, device="meta"), {"init": id}, '"weight" .* init left it out'),
        (nn.Linear(2, 2 + RANK), {}, '"weight" is .* on rank 0, but'),
        (nn.Embedding(2, 2, max_norm=1), {}, "has max_norm"),
        (sharing, {}, '"0" and "1" share memory'),
    ):
        with pytest.raises(gradwire.Error, match=message):
            FSDP(net, **options)


@on_ranks(TWO, TWO_OVER_UCX)
def test_a_hugging_face_model_trains_and_generates_unchanged():
    from transformers import GPT2Config, GPT2LMHeadModel

    dropout = dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), 0)
    config = GPT2Config(vocab_size=60, n_embd=32, n_layer=2, n_head=2, eos_token_id=None, **dropout)
    reference = GPT2LMHeadModel(config)
    reference.transformer.save_pretrained(folder := job_folder() / "gpt2")
    dist.barrier()
    with torch.device("meta"):
        net = GPT2LMHeadModel(config)
    net.tie_weights()
    model = FSDP(net, weights=folder, units=[*net.transformer.h, net.lm_head])
    net.transformer.h[0].compile(backend="aot_eager")
    optimizer, its_optimizer = optimizers(model, reference)
    for seed in range(4):
        if seed == 2:
            net.gradient_checkpointing_enable()
        ids = torch.randint(60, (RANKS, 2, 9), generator=torch.manual_seed(seed))
        step_on_tokens(model, optimizer, reference, its_optimizer, ids)
    same_weights(model, reference)
    options = {"max_new_tokens": 2 + 5 * RANK, "do_sample": False}
    gathers = "GRADWIRE_TRANSPORT" in os.environ  # on one host, ranks need not keep in step
    texts = [
        each.eval().generate(ids[RANK], synced_gpus=gathers and each is model, **options)
        for each in (model, reference)
    ]
    exactly(*texts)
    with torch.autocast("cpu"):
        losses = [each(ids[0], labels=ids[0]).loss for each in (model, reference)]
    torch.testing.assert_close(*losses, rtol=1e-2, atol=0)

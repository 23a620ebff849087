"""Accelerate on Gradwire, beside the stock Accelerator on torch's DDP, step for step."""

import functools

import accelerate
import pytest
import torch
import torch.distributed as dist
import transformers
from torch.distributed.checkpoint.state_dict import get_model_state_dict
from torch.utils.data import DataLoader

import gradwire.torch as gwt
from framework_jobs import (
    ON_ONE_HOST,
    OVER_UCX,
    at_stage,
    close,
    forget_accelerate,
    new_folder,
    passages,
    small_gpt2,
)
from gradwire import ArgumentError, StateError, UnsupportedError
from gradwire.accelerate import Accelerator, DummyOptim, DummyScheduler
from shared_jobs import RANK, on_ranks


def accelerator_for(config, **options):
    """Ours, or with no `config` the stock one."""
    forget_accelerate()
    kind = functools.partial(Accelerator, gradwire=config)
    return (accelerate.Accelerator if config is None else kind)(cpu=True, **options)


def adamw_and_decay(net):
    optimizer = torch.optim.AdamW(net.parameters(), 0.01, eps=1e-4)
    return optimizer, torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)


def run(config, resume=None, make=adamw_and_decay):
    """Returns the last epoch's losses and norms, the weights, and the state before that epoch."""
    accelerator = accelerator_for(config, gradient_accumulation_steps=3)
    net, state, saved = small_gpt2(seed=bool(resume)), new_folder(), new_folder()
    loader = DataLoader(passages(), 2)
    optimizer, scheduler, model, loader = accelerator.prepare(*make(net), net, loader)
    if resume:
        accelerator.load_state(resume)
    for epoch in range(bool(resume), 2):
        if epoch:
            accelerator.save_state(state)
        logged = []
        for batch in loader:
            with accelerator.accumulate(model):
                accelerator.backward(loss := model(**batch).loss)
                logged.append(accelerator.reduce(loss.detach(), "mean"))
                if accelerator.sync_gradients:
                    logged.append(accelerator.clip_grad_norm_(model.parameters(), 1.0))
                optimizer.step()
                scheduler.step()
                optimizer.zero_grad()
    accelerator.unwrap_model(model).save_pretrained(
        saved, accelerator.is_main_process, accelerator.get_state_dict(model)
    )
    dist.barrier()
    return logged, transformers.GPT2LMHeadModel.from_pretrained(saved).state_dict(), state


@on_ranks(ON_ONE_HOST, OVER_UCX)
def test_each_stage_follows_the_stock_accelerator_and_resumes_at_another():
    *expected, stock_state = run(None)
    assert expected[0][3] > 1
    for stage in range(4):
        *found, state = run(at_stage(stage))
        close(found, expected)
        close(run(at_stage((stage + 1) % 4), state)[:2], expected)
    close(run(at_stage(3), stock_state)[:2], expected)


@on_ranks(ON_ONE_HOST)
def test_dummies_stand_for_the_configurations_optimizer_and_scheduler():
    def dummies(net):
        optimizer = DummyOptim(net.parameters(), lr=0.01)
        return optimizer, DummyScheduler(optimizer, warmup_num_steps=2)

    def plain(net):
        optimizer = torch.optim.AdamW(net.parameters(), 0.01, eps=1e-4, weight_decay=0)
        # Accelerate steps it once for each rank.
        return optimizer, torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: step >= 4)

    schedule = {"warmup_max_lr": "auto", "warmup_num_steps": "auto"}
    config = {"optimizer": {"type": "AdamW", "params": {"lr": "auto", "eps": 1e-4}}}
    config |= {"scheduler": {"type": "WarmupLR", "params": schedule}, **at_stage(3)}
    close(run(config, make=dummies)[:2], run(None, make=plain)[:2])
    with pytest.raises(ArgumentError, match='DummyOptim needs "optimizer"'):
        run({}, make=dummies)


@on_ranks(ON_ONE_HOST)
def test_a_key_that_contradicts_the_program_is_refused():
    for config, cause in (
        ({"gradient_accumulation_steps": 2}, "but gradient_accumulation_steps is 3"),
        ({"train_micro_batch_size_per_gpu": 4}, "but the data loader's batch size is 2"),
        ({"gradient_clipping": 0.5}, "max_norm is 1.0"),
    ):
        with pytest.raises(ArgumentError, match=cause):
            run(config)


def prepared(config, seed=0, **options):
    accelerator, net = accelerator_for(config, **options), small_gpt2(seed)
    return accelerator, *accelerator.prepare(net, torch.optim.SGD(net.parameters(), 0.1))


@on_ranks(OVER_UCX)
def test_hooks_get_the_models_and_the_newest_state_is_loaded():
    (accelerator, model, _), folder, seen = prepared(at_stage(3)), new_folder(), []
    accelerator.register_save_state_pre_hook(lambda _, weights, __: seen.append(weights.pop()))
    accelerator.register_load_state_pre_hook(lambda models, _: seen.append([*models]))
    accelerator.save_state(folder)
    accelerator.load_state(folder)
    close(seen[0], {} if RANK else small_gpt2().state_dict())
    assert seen[1] == [model]
    prepared(None, seed=1)[0].save_state(folder)
    dist.barrier()
    accelerator.load_state(folder)
    close(accelerator.get_state_dict(model), {} if RANK else small_gpt2(1).state_dict())


@on_ranks(ON_ONE_HOST)
def test_gradients_that_are_not_averaged_or_scaled_are_refused():
    batch = {key: each[None] for key, each in passages()[RANK].items()}
    accelerator, net = accelerator_for({}), small_gpt2().requires_grad_(False)
    model, optimizer = accelerator.prepare(net, torch.optim.SGD(net.parameters(), 0.1))
    accelerator.backward(model.requires_grad_()(**batch).loss)
    with pytest.raises(StateError, match="wholly frozen"):
        optimizer.step()
    _, model, optimizer = prepared({"fp16": {"enabled": True}})
    model(**batch).loss.backward()
    with pytest.raises(StateError, match="must be scaled"):
        optimizer.step()


@on_ranks(ON_ONE_HOST)
def test_one_models_gradients_are_not_clipped_in_shares():
    accelerator = accelerator_for({"gradient_clipping": 1.0})
    one, other = (torch.nn.Linear(2, 2) for _ in "12")
    accelerator.prepare(one, other, *(torch.optim.SGD([each.weight]) for each in (one, other)))
    with pytest.raises(UnsupportedError, match="two optimizers for one model"):
        accelerator.prepare(torch.optim.SGD([one.bias]))


@on_ranks(ON_ONE_HOST)
def test_frameworks_unwrap_our_wrappers():
    for wrap in gwt.DistributedDataParallel, gwt.FullyShardedDataParallel:
        model = wrap(net := small_gpt2())
        assert accelerator_for(None).unwrap_model(model) is net
        close(get_model_state_dict(model), small_gpt2().state_dict())


@on_ranks(ON_ONE_HOST)
def test_a_state_saved_in_the_background_is_there_for_the_next_load():
    accelerator, model, _ = prepared(at_stage(2))
    saved = gwt.full_state_dict(model)
    accelerator.save_state(folder := str(new_folder()), background=True)
    with torch.no_grad():
        next(model.parameters()).zero_()
    accelerator.load_state(folder)
    close(gwt.full_state_dict(model), saved, 0)

"""Lightning on Gradwire's strategy, beside its own DDP strategy, step for step."""

from unittest import mock

import lightning.pytorch as pl
import pytest
import torch
import torch.distributed as dist
from lightning.pytorch.callbacks import EMAWeightAveraging, ModelCheckpoint
from lightning.pytorch.plugins import AsyncCheckpointIO
from lightning.pytorch.plugins.environments import TorchElasticEnvironment
from torch.utils.data import DataLoader

import gradwire.torch as gwt
from framework_jobs import ON_ONE_HOST, OVER_UCX, close, new_folder, passages, small_gpt2
from gradwire import ArgumentError, UnsupportedError
from gradwire.lightning import Strategy
from shared_jobs import on_ranks

QUIET = {
    "accelerator": "cpu",
    "devices": 2,
    "plugins": [TorchElasticEnvironment()],
    "logger": False,
}
QUIET |= {f"enable_{each}": False for each in ("progress_bar", "model_summary", "checkpointing")}


class Model(pl.LightningModule):
    def __init__(self, seed=0):
        super().__init__()
        self.net, self.logged = small_gpt2(seed), []

    def training_step(self, batch):
        loss = self.net(**batch).loss
        self.log("loss", loss, sync_dist=True)
        return loss

    def on_train_epoch_start(self):
        self.logged.clear()

    def on_train_batch_end(self, *_):
        self.logged.append(self.trainer.callback_metrics["loss"].item())

    def validation_step(self, batch):
        self.log("validation", self.net(**batch).loss, sync_dist=True)

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), 0.01, eps=1e-4)
        scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]


class ByHand(Model):
    def __init__(self, seed=0):
        super().__init__(seed)
        self.automatic_optimization = False

    def training_step(self, batch):
        self.manual_backward(super().training_step(batch))
        self.clip_gradients(optimizer := self.optimizers(), 1.0, "norm")
        optimizer.step()
        optimizer.zero_grad()


def run(strategy, resume=None, kind=Model, callbacks=(), folder=None, **options):
    """Returns the last epoch's logs, the weights, and the checkpoint before that epoch."""
    if kind is not ByHand:
        options = {"accumulate_grad_batches": 3, "gradient_clip_val": 1.0} | options
    model, folder = kind(seed=bool(resume)), folder or new_folder()
    trainer = pl.Trainer(
        strategy=strategy,
        max_epochs=2,
        callbacks=[
            *callbacks,
            ModelCheckpoint(
                folder, "{epoch}", save_top_k=-1, save_last=True, enable_version_counter=False
            ),
        ],
        **QUIET | {"enable_checkpointing": True} | options,
    )
    held_out = DataLoader(passages(8), 2)
    trainer.fit(model, DataLoader(passages(), 2), held_out, ckpt_path=resume)
    trainer.save_checkpoint(folder / "weights.ckpt", weights_only=True)
    trainer.strategy.checkpoint_io.teardown()  # waits for a file that a thread writes
    dist.barrier()
    weights = kind.load_from_checkpoint(folder / "weights.ckpt", seed=2).state_dict()
    first = folder / "epoch=0.ckpt"
    (earlier,) = trainer.validate(model, held_out, resume or first, verbose=False)
    return torch.tensor([*model.logged, earlier["validation"]]), weights, first


@on_ranks(ON_ONE_HOST, OVER_UCX)
def test_each_stage_follows_the_stock_strategy_and_resumes_at_another():
    *expected, stock_checkpoint = run("ddp")
    for stage, strategy in enumerate(("gradwire", Strategy(stage=1), "gradwire_stage_2")):
        *found, checkpoint = run(strategy)
        close(found, expected)
        close(run(Strategy(stage=stage + 1), checkpoint)[:2], expected)
    *found, checkpoint = run(Strategy({"zero_optimization": {"stage": 3}}))
    close(found, expected)
    close(run(Strategy(), checkpoint)[:2], expected)
    close(run(Strategy(stage=3), stock_checkpoint)[:2], expected)


@on_ranks(ON_ONE_HOST)
def test_manual_optimization_and_the_configurations_clipping():
    close(run(Strategy(stage=3), kind=ByHand)[:2], run("ddp", kind=ByHand)[:2])
    clipped = run(Strategy({"gradient_clipping": 1.0}, stage=2), gradient_clip_val=None)
    close(clipped[:2], run("ddp")[:2])


class Halving(Model):
    def on_load_checkpoint(self, checkpoint):
        checkpoint["state_dict"] = {key: each / 2 for key, each in checkpoint["state_dict"].items()}


@on_ranks(ON_ONE_HOST, OVER_UCX)
def test_what_hooks_do_to_a_checkpoints_weights_counts():
    def twice(strategy, kind, callbacks):
        *first, checkpoint = run(strategy, kind=kind, callbacks=callbacks())
        return first, run(strategy, checkpoint, kind, callbacks())[:2]

    for stage, *how in (2, Model, lambda: [EMAWeightAveraging(decay=0.5)]), (3, Halving, list):
        close(twice(f"gradwire_stage_{stage}", *how), twice("ddp", *how), 1e-4)


@on_ranks(ON_ONE_HOST)
def test_a_checkpoint_replaces_another_with_its_state():
    *expected, checkpoint = run("ddp")
    close(run(Strategy(stage=2), checkpoint, folder=(folder := checkpoint.parent))[:2], expected)
    assert len([*(folder / "last.ckpt.gradwire").iterdir()]) == 1
    trainer = pl.Trainer(strategy=Strategy(stage=2), max_steps=1, **QUIET)
    trainer.fit(Model(), DataLoader(passages(), 2))
    for weights_only in False, False, True:
        trainer.save_checkpoint(folder / "last.ckpt", weights_only)
        assert len([*folder.glob("last.ckpt.gradwire/*")]) == (not weights_only)
        dist.barrier()
    with pytest.raises(UnsupportedError, match="needs a mounted folder"):
        trainer.save_checkpoint("memory://bucket/last.ckpt")


@on_ranks(ON_ONE_HOST)
def test_with_asynchronous_checkpoints_the_state_is_saved_in_the_background():
    strategy = Strategy(stage=2, checkpoint_io=AsyncCheckpointIO())
    with mock.patch.object(gwt, "save", wraps=gwt.save) as save:
        *found, checkpoint = run(strategy)
        assert {each.kwargs["background"] for each in save.call_args_list} == {True}
        # A script's last line: only the plugin's thread is waited for when Python ends.
        strategy.lightning_module.trainer.save_checkpoint(last := checkpoint.with_stem("final"))
        assert not save.call_args.kwargs["background"]
    strategy.checkpoint_io.teardown()
    dist.barrier()
    assert last.exists()
    close(run(Strategy(stage=3), checkpoint)[:2], found)


@on_ranks(ON_ONE_HOST)
def test_what_contradicts_the_trainer_is_refused():
    with pytest.raises(ArgumentError, match=r"but gradient_clip_val is 1\.0"):
        run(Strategy({"gradient_clipping": 0.5}))
    with pytest.raises(UnsupportedError, match="configure_optimizers"):
        Strategy({"optimizer": {"type": "Adam"}})
    with pytest.raises(UnsupportedError, match="clipping by value"):
        run(Strategy(stage=2), gradient_clip_algorithm="value")

"""Gradwire under Hugging Face's Trainer: `Trainer(..., gradwire=config)`."""

from __future__ import annotations

import math
import os
import shutil
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
import transformers
from torch import nn
from transformers.trainer import OPTIMIZER_NAME, SCHEDULER_NAME, TRAINER_STATE_NAME
from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR, rotate_checkpoints

from . import torch as gwt
from ._frameworks.config import ACCUMULATION, MICRO_BATCH, Config, Source
from ._frameworks.optimizers import make_optimizer, make_scheduler
from ._frameworks.setup import MANIFEST, OWN_FOLDER, own_state_in
from ._frameworks.weights import loading_by_unit, wrapper_of
from .accelerate import Accelerator
from .context import default_context
from .errors import ArgumentError, StateError, UnsupportedError
from .torch._agreement import gather_values

__all__ = ["ArgumentsMixin", "Trainer", "TrainerMixin", "TrainingArguments"]

_Base: Any = transformers.Trainer if TYPE_CHECKING else object
_KNOWN_TRAINERS = "gradwire.", "transformers.", "trl."
_OUR_OPTIMIZERS = {
    *("adamw_8bit", "adamw_bnb_8bit", "adamw_torch_8bit", "paged_adamw_8bit", "paged_adamw_32bit"),
    *("lion_8bit", "lion_32bit", "paged_lion_8bit", "paged_lion_32bit"),
}


def _is_unfinished(folder: Path) -> bool:
    """Of a save with optimizer state that was killed, which Trainer would resume without it."""
    has_begun = (folder / SCHEDULER_NAME).exists() or (folder / OWN_FOLDER).exists()
    has_state = (folder / OPTIMIZER_NAME).exists() or (folder / OWN_FOLDER / MANIFEST).exists()
    return (has_begun and not has_state) or not (folder / TRAINER_STATE_NAME).exists()


class ArgumentsMixin:
    """Goes before TrainingArguments or a subclass, and keeps `deepspeed=` for our Trainer."""

    deepspeed: Any
    gradwire: Source | None = None

    def __post_init__(self) -> None:
        self.gradwire, self.deepspeed = self.deepspeed or self.gradwire, None
        super().__post_init__()  # type: ignore[misc]


@dataclass
class TrainingArguments(ArgumentsMixin, transformers.TrainingArguments):
    """As Hugging Face's, but `deepspeed=` needs no DeepSpeed."""


class TrainerMixin(_Base):  # type: ignore[misc]
    """Goes before Trainer or a subclass, as in `class Mine(TrainerMixin, trl.SFTTrainer)`.

    `gradwire` is a DeepSpeed configuration, as a dict or a path. An absent or "auto" key takes
    the training arguments' setting, and one that contradicts it is refused.
    """

    def __init__(self, *arguments: Any, gradwire: Source | None = None, **named: Any) -> None:
        self._source = gradwire
        super().__init__(*arguments, **named)

    def _read_config(self) -> Config:
        args, in_arguments = self.args, getattr(self.args, "gradwire", None)
        if args.deepspeed or args.fsdp:
            raise UnsupportedError(
                "Gradwire takes the place of deepspeed= and fsdp=: use gradwire.transformers' "
                "TrainingArguments, or pass the configuration to Trainer as gradwire="
            )
        if self._source is not None and in_arguments is not None:
            raise ArgumentError("both deepspeed= and gradwire= have a configuration")
        config = Config(in_arguments if self._source is None else self._source)
        micro, steps = args.per_device_train_batch_size, args.gradient_accumulation_steps
        for path, own, name in (
            (MICRO_BATCH, micro, "per_device_train_batch_size"),
            (ACCUMULATION, steps, "gradient_accumulation_steps"),
            ("train_batch_size", micro * steps * args.world_size, "the arguments' whole batch"),
            ("gradient_clipping", args.max_grad_norm, "max_grad_norm"),
        ):
            config.reconcile(path, own, name)
        config.reconcile_precision("fp16" if args.fp16 else "bf16" if args.bf16 else "no")
        if config.stage and args.auto_find_batch_size:
            raise UnsupportedError("auto_find_batch_size cannot retry a step that ranks share")
        for name in ("fp16_full_eval", "bf16_full_eval", "sync_ref_model"):
            if config.stage == 3 and getattr(args, name, False):
                raise UnsupportedError(f"{name} writes to weights, which stage 3 has sharded")
        return config

    def create_accelerator_and_postprocess(self) -> None:
        config = self._read_config()
        super().create_accelerator_and_postprocess()
        self.accelerator.__class__ = Accelerator  # Trainer has no other way to choose it
        # It logs the norm even if it does not clip.
        max_norm = config["gradient_clipping"] or math.inf
        self.accelerator._start(config, max_norm, clips_before_step=False)
        self.accelerator._has_checked_batches = True
        self._setup = self.accelerator._setup

    def _move_model_to_device(self, model: nn.Module, device: torch.device) -> None:
        if self._setup.stage < 3 and not wrapper_of(model):  # else it may not fit
            super()._move_model_to_device(model, device)

    def create_optimizer(self, *arguments: Any, **named: Any) -> torch.optim.Optimizer:
        """The configuration's has no group without decay, as under DeepSpeed."""
        args, config = self.args, self._setup.config
        is_chosen = self.optimizer is not None or self.optimizer_cls_and_kwargs is not None
        if config["optimizer.type"] and not is_chosen:
            own = {
                "lr": (args.learning_rate, "learning_rate"),
                "betas": ((args.adam_beta1, args.adam_beta2), "(adam_beta1, adam_beta2)"),
                "eps": (args.adam_epsilon, "adam_epsilon"),
                "weight_decay": (args.weight_decay, "weight_decay"),
            }
            trained = [each for each in self.model.parameters() if each.requires_grad]
            self.optimizer: Any = make_optimizer(config, trained, own, [self.model])
        made: torch.optim.Optimizer = super().create_optimizer(*arguments, **named)
        return made

    @staticmethod
    def get_optimizer_cls_and_kwargs(args: Any, model: Any = None) -> tuple[Any, Any]:
        """The names of bitsandbytes' and torchao's AdamW and Lion give ours, and need neither."""
        name = getattr(args.optim, "value", args.optim)
        if name not in _OUR_OPTIMIZERS:
            return transformers.Trainer.get_optimizer_cls_and_kwargs(args, model)
        named = {"lr": args.learning_rate, "betas": (args.adam_beta1, args.adam_beta2)}
        named["state_bits"] = 8 if name.endswith("8bit") else 32
        if "lion" in name:
            return gwt.optim.Lion, named
        return gwt.optim.AdamW, named | {"eps": args.adam_epsilon}

    def create_scheduler(self, num_training_steps: int, optimizer: Any = None) -> Any:
        args, config = self.args, self._setup.config
        if config["scheduler.type"] and self.lr_scheduler is None:
            own = {
                "warmup_max_lr": (args.learning_rate, "learning_rate"),
                "warmup_num_steps": (
                    max(args.get_warmup_steps(num_training_steps), 1),
                    "warmup_steps",
                ),
                "total_num_steps": (num_training_steps, "the number of training steps"),
            }
            self.lr_scheduler: Any = make_scheduler(config, optimizer or self.optimizer, own)
            self._created_lr_scheduler = True
        return super().create_scheduler(num_training_steps, optimizer)

    # The optimizer clips in its own pass, so the norm is known only after the step.

    def _clip_grad_norm(self, model: nn.Module) -> None:
        return None

    def _get_grad_norm(self, model: nn.Module, grad_norm: Any = None) -> None:
        return None

    def _maybe_log_save_evaluate(
        self, tr_loss: Any, grad_norm: Any, *rest: Any, **named: Any
    ) -> None:
        super()._maybe_log_save_evaluate(tr_loss, self.optimizer.stepper.norm, *rest, **named)
        if self.control.should_training_stop:
            self._setup.saving.wait()

    # Saving and loading.

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        """At stage 3 it is collective, and the main process needs room for the whole model."""
        wrapper = wrapper_of(self.model)
        self._whole_state = gwt.full_state_dict(wrapper) if wrapper else None
        try:
            super().save_model(output_dir, _internal_call)
        finally:
            del self._whole_state

    def _save(self, output_dir: str | None = None, state_dict: Any = None) -> None:
        super()._save(output_dir, state_dict or getattr(self, "_whole_state", None))
        own = os.path.join(output_dir or self.args.output_dir, OWN_FOLDER)
        if self.args.save_only_model and os.path.exists(os.path.join(own, MANIFEST)):
            shutil.rmtree(own)  # an earlier run's, which would win over these weights

    def _saves_in_background(self) -> bool:
        """Unless something may read the checkpoint at once, on any rank."""
        callbacks = self.callback_handler.callbacks
        reads = self.args.push_to_hub or self.control.should_training_stop
        reads |= any(
            type(each).on_save is not transformers.TrainerCallback.on_save for each in callbacks
        )
        reads |= any(
            "_save_checkpoint" in vars(each) and not each.__module__.startswith(_KNOWN_TRAINERS)
            for each in type(self).__mro__
        )
        return not any(gather_values(default_context().world, bool(reads), "saving"))

    def _save_checkpoint(self, model: nn.Module, trial: Any) -> None:
        """Older checkpoints go only once this one is whole."""
        self._setup.saving.wait()
        limit, self.args.save_total_limit = self.args.save_total_limit, None
        try:
            super()._save_checkpoint(model, trial)
        finally:
            self.args.save_total_limit = limit
        if self.args.should_save:
            folder, best = self._get_output_dir(trial=trial), self.state.best_model_checkpoint
            self._setup.saving.then(lambda: rotate_checkpoints(folder, limit, best, use_mtime=True))

    def train(self, resume_from_checkpoint: Any = None, *arguments: Any, **named: Any) -> Any:
        """With True, it resumes from the last checkpoint that is whole."""
        if resume_from_checkpoint is True:
            found = Path(self.args.output_dir).glob(f"{PREFIX_CHECKPOINT_DIR}-*/")
            steps = {int(n): each for each in found if (n := each.name.partition("-")[2]).isdigit()}
            whole = [step for step, each in steps.items() if not _is_unfinished(each)]
            resume_from_checkpoint = str(steps[max(whole)]) if whole else True
            if whole and max(whole) < max(steps) and self.is_world_process_zero():
                warnings.warn(
                    f"{steps[max(steps)]} was not saved to its end: resuming from "
                    f"{resume_from_checkpoint}",
                    stacklevel=2,
                )
        result = super().train(resume_from_checkpoint, *arguments, **named)
        self._setup.saving.wait()
        return result

    def _save_optimizer_and_scheduler(self, output_dir: str) -> None:
        optimizers = [self.optimizer.optimizer]
        self._setup.save_into(
            output_dir,
            OPTIMIZER_NAME,
            self.model_wrapped,
            optimizers,
            background=self._saves_in_background(),
        )
        if self.args.should_save:
            torch.save(self.lr_scheduler.state_dict(), os.path.join(output_dir, SCHEDULER_NAME))

    def _load_from_checkpoint(self, resume_from_checkpoint: str, model: Any = None) -> None:
        """Our own state has the weights too, and is loaded once there is an optimizer."""
        if _is_unfinished(Path(resume_from_checkpoint)):
            raise StateError(
                f"{resume_from_checkpoint} was not saved to its end: resume from an earlier one"
            )
        if not own_state_in(resume_from_checkpoint, OPTIMIZER_NAME):
            with loading_by_unit(self.model):
                super()._load_from_checkpoint(resume_from_checkpoint, model)

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        if checkpoint is None or not (own := own_state_in(checkpoint, OPTIMIZER_NAME)):
            return super()._load_optimizer_and_scheduler(checkpoint)  # type: ignore[no-any-return]
        self._setup.load(own, self.model_wrapped, [self.optimizer.optimizer])
        self.lr_scheduler.load_state_dict(torch.load(os.path.join(checkpoint, SCHEDULER_NAME)))

    def _load_best_model(self) -> None:
        self._setup.saving.wait()
        self.accelerator.wait_for_everyone()
        if own := own_state_in(self.state.best_model_checkpoint, OPTIMIZER_NAME):
            self._setup.load(own, self.model_wrapped, [])
            return
        with loading_by_unit(self.model):
            super()._load_best_model()


class Trainer(TrainerMixin, transformers.Trainer):
    """Hugging Face's Trainer, with Gradwire between its backward passes and its steps."""

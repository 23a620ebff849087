"""Hugging Face's Trainer on Gradwire, beside the stock Trainer on torch's DDP, step for step."""

import functools
import json
import warnings
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch.distributed as dist
import transformers

import gradwire.torch as gwt
import gradwire.transformers as ours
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
from gpu_jobs import TWO_ON_GPUS, gpu, on_gpus
from gradwire import ArgumentError, StateError, UnsupportedError
from shared_jobs import RANK, on_ranks

MANIFEST = "gradwire/gradwire-manifest.json"
OPTIONS = {
    **{"use_cpu": True, "report_to": [], "disable_tqdm": True, "logging_steps": 1, "max_steps": 6},
    **{"per_device_train_batch_size": 2, "gradient_accumulation_steps": 3, "weight_decay": 0.1},
    **{"learning_rate": 0.01, "adam_epsilon": 1e-4, "warmup_steps": 2},
    **{"eval_strategy": "steps", "eval_steps": 2, "save_steps": 4},
}
AUTOMATIC = {
    **dict.fromkeys(("train_batch_size", "train_micro_batch_size_per_gpu"), "auto"),
    **dict.fromkeys(("gradient_accumulation_steps", "gradient_clipping"), "auto"),
    **{name: {"enabled": "auto"} for name in ("fp16", "bf16")},
}


def trainer(config=None, model=None, named=None, **options):
    """Ours, or with no `config` the stock one."""
    forget_accelerate()
    options = {"output_dir": new_folder()} | OPTIONS | options
    data = {"train_dataset": passages(), "eval_dataset": passages(11), **(named or {})}
    if config is None:
        args = transformers.TrainingArguments(**options)
        return transformers.Trainer(model or small_gpt2(), args, **data)
    args = ours.TrainingArguments(deepspeed=config, **options)
    return ours.Trainer(model or small_gpt2(), args, **data)


def outcome(trainer, resume=None, load=transformers.GPT2LMHeadModel.from_pretrained):
    """What was logged, and the weights as from_pretrained finds them."""
    trainer.train(resume)
    trainer.save_model()
    dist.barrier()
    keys = "loss", "grad_norm", "learning_rate", "eval_loss"
    logs = trainer.state.log_history
    logged = {(each["step"], key): each[key] for each in logs for key in keys if key in each}
    return logged, load(trainer.args.output_dir).state_dict()


@functools.cache
def stock():
    made = trainer()
    return outcome(made), f"{made.args.output_dir}/checkpoint-4"


def same(actual, expected, within=2e-5):
    assert len(expected[0]) >= 3 * OPTIONS["max_steps"]
    torch.testing.assert_close(actual[0], expected[0], rtol=within, atol=0)
    close(actual[1], expected[1], within)


@on_ranks(ON_ONE_HOST, OVER_UCX)
def test_each_stage_follows_the_stock_trainer_and_resumes_at_another():
    expected, stock_checkpoint = stock()
    assert expected[0][1, "grad_norm"] > 1
    for stage in range(4):
        same(outcome(first := trainer(AUTOMATIC | at_stage(stage))), expected)
        resumed = trainer(at_stage((stage + 1) % 4), small_gpt2(seed=1))
        same(outcome(resumed, f"{first.args.output_dir}/checkpoint-4"), expected)
    same(outcome(trainer(at_stage(3), small_gpt2(seed=1)), stock_checkpoint), expected)


@on_ranks(ON_ONE_HOST, OVER_UCX)
def test_evaluating_first_and_keeping_the_best_model():
    options = {"load_best_model_at_end": True, "save_steps": 2, "max_grad_norm": 0}
    options |= {"greater_is_better": True, "gradient_checkpointing": True}
    # One of its own, since after an evaluation the stock Trainer trains without its wrapper.
    first, made = trainer().evaluate()["eval_loss"], trainer(**options)
    expected, last = outcome(made), made.predict(passages(5)).predictions
    assert not made.state.best_model_checkpoint.endswith("-6")
    made = trainer(at_stage(3), **options)
    assert made.evaluate()["eval_loss"] == pytest.approx(first)
    same(outcome(made), expected)
    close(made.predict(passages(5)).predictions, last, 1e-4)
    close(trainer({}, made.model).predict(passages(5)).predictions, last, 1e-4)

    # What an earlier run has left in the same folders must not count.
    options |= {"save_only_model": True, "learning_rate": 0.02}
    expected = outcome(trainer(**options))
    same(outcome(trainer(at_stage(3), output_dir=made.args.output_dir, **options)), expected, 1e-4)


@on_ranks(ON_ONE_HOST)
def test_checkpoints_are_written_in_the_background_unless_a_callback_reads_them():
    class Reading(transformers.TrainerCallback):
        def on_save(self, args, state, *_, **__):
            assert Path(args.output_dir, f"checkpoint-{state.global_step}", MANIFEST).exists()

    for callbacks, expected in ([Reading()], [False] * 3), ([], [True, True, False]):
        options = {"save_steps": 2, "save_total_limit": 2, "named": {"callbacks": callbacks}}
        with mock.patch.object(gwt, "save", wraps=gwt.save) as save:
            same(outcome(made := trainer(at_stage(3), **options)), stock()[0])
        assert [each.kwargs["background"] for each in save.call_args_list] == expected
        found = sorted(Path(made.args.output_dir).glob("checkpoint-*"))
        assert [each.name for each in found] == ["checkpoint-4", "checkpoint-6"]
    dist.barrier()
    if RANK == 0:  # as a kill would leave it
        (found[1] / MANIFEST).unlink()
    dist.barrier()
    with pytest.raises(StateError, match="not saved to its end"):
        trainer(at_stage(2)).train(str(found[1]))
    resumed = trainer(at_stage(2), small_gpt2(seed=1), output_dir=made.args.output_dir)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        same(outcome(resumed, resume=True), stock()[0])
    skipped = f"{found[1]} was not saved to its end: resuming from {found[0]}"
    assert [str(each.message) for each in caught].count(skipped) == (RANK == 0)


@functools.partial(on_gpus, jobs=[TWO_ON_GPUS])
def test_offload_follows_the_stock_trainer():
    def device_of(args):
        return args._setup_devices and gpu()

    def set_device(state):
        state.device = gpu()

    expected, on_cpu = stock()[0], {"device": "cpu"}
    config = at_stage(3, offload_optimizer=on_cpu, offload_param=on_cpu)
    # Accelerate would not find a simulated GPU, nor let two ranks share one.
    with (
        mock.patch("accelerate.state.PartialState.set_device", set_device),
        mock.patch("transformers.TrainingArguments.device", property(device_of)),
    ):
        same(outcome(made := trainer(config)), expected)
    assert made.model.device == gpu() and made._setup.offloads_weights


@on_ranks(ON_ONE_HOST)
def test_the_files_optimizer_and_scheduler_are_filled_in():
    params = dict.fromkeys(("lr", "betas", "eps", "weight_decay"), "auto")
    schedule = dict.fromkeys(("warmup_min_lr", "warmup_max_lr", "warmup_num_steps"), "auto")
    config = AUTOMATIC | at_stage(3) | {"optimizer": {"type": "Adam", "params": params}}
    config["scheduler"] = {"type": "WarmupLR", "params": schedule}
    (path := new_folder().with_suffix(f".{RANK}.json")).write_text(json.dumps(config))
    model = small_gpt2()
    optimizer = torch.optim.AdamW(model.parameters(), 0.01, eps=1e-4, weight_decay=0.1)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: step >= 2)
    expected = outcome(trainer(None, model, {"optimizers": (optimizer, scheduler)}))
    same(outcome(trainer(str(path))), expected)


@on_ranks(ON_ONE_HOST)
def test_bf16_is_autocast_unless_the_configuration_has_its_key():
    options = {"bf16": True, "optim": "sgd", "learning_rate": 0.1}
    expected = outcome(trainer(**options))
    same(outcome(trainer(at_stage(3), **options)), expected, 2e-3)
    logged, weights = outcome(trainer(AUTOMATIC | at_stage(3), **options))
    assert {each.dtype for each in weights.values()} == {torch.bfloat16}
    same((logged, {key: each.float() for key, each in weights.items()}), expected, 2e-2)


@on_ranks(ON_ONE_HOST)
def test_an_optimizer_with_no_rule_runs_unsharded():
    named = {"optimizer_cls_and_kwargs": (torch.optim.RMSprop, {"lr": 1e-3, "eps": 1e-4})}
    same(outcome(trainer({}, named=named)), outcome(trainer(named=named)))
    with pytest.raises(UnsupportedError, match="no rule for this RMSprop"):
        trainer(at_stage(3), named=named).train()


@on_ranks(ON_ONE_HOST)
def test_a_key_that_contradicts_the_arguments_is_refused():
    for config, cause in (
        ({"gradient_clipping": 0.5}, "but max_grad_norm is 1.0"),
        ({"train_batch_size": 8}, "is 8 .* is 12"),
        ({"bf16": {"enabled": True}}, "bf16.enabled"),
        ({"optimizer": {"type": "Adam", "params": {"lr": 0.5}}}, "but learning_rate is 0.01"),
    ):
        with pytest.raises(ArgumentError, match=cause):
            trainer(config).train()


@on_ranks(ON_ONE_HOST, OVER_UCX)
def test_trls_trainer_with_lora_follows_the_stock_one():
    import peft
    import tokenizers
    import trl
    from datasets import Dataset

    class Sharded(ours.TrainerMixin, trl.SFTTrainer):
        pass

    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0}, unk_token="?"))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="?")
    rows = [each["input_ids"][: 5 + at % 7].tolist() for at, each in enumerate(passages())]
    data = Dataset.from_dict({"input_ids": rows})

    def make(kind, **named):
        forget_accelerate()
        args = trl.SFTConfig(new_folder(), **OPTIONS, bf16=False, max_length=16)
        lora = peft.LoraConfig(task_type="CAUSAL_LM", target_modules=["c_attn"])
        model = peft.get_peft_model(small_gpt2(), lora)
        return kind(model, args, None, data, data, tokenizer, **named)

    def run(made, resume=None):
        return outcome(
            made, resume, functools.partial(peft.PeftModel.from_pretrained, small_gpt2())
        )

    expected = run(make(trl.SFTTrainer))
    same(run(first := make(Sharded, gradwire=at_stage(3))), expected)
    resumed = make(Sharded, gradwire=at_stage(2))
    same(run(resumed, f"{first.args.output_dir}/checkpoint-4"), expected)


@on_ranks(ON_ONE_HOST)
def test_the_8_bit_names_give_our_optimizers_at_any_stage():
    expected = stock()[0]
    eight = outcome(first := trainer(at_stage(0), optim="adamw_bnb_8bit"))
    assert {each["state_bits"] for each in first.optimizer.param_groups} == {8}
    assert eight[0] != expected[0]
    torch.testing.assert_close(eight[0][6, "loss"], expected[0][6, "loss"], rtol=1e-3, atol=0)
    resumed = trainer(at_stage(3), small_gpt2(seed=1), optim="paged_adamw_8bit")
    same(outcome(resumed, f"{first.args.output_dir}/checkpoint-4"), eight, 1e-3)
    lion = trainer(at_stage(2), optim="lion_8bit").create_optimizer()
    assert type(lion).__name__ == "Lion" and lion.defaults["state_bits"] == 8

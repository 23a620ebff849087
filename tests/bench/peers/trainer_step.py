"""Measures a step of GPT-2 at stage 3, with 64 tokens a rank: trainer_step.py STACK STORE.

The stack "trainer" is Hugging Face's Trainer on Gradwire. The others run in a plain loop, and so
are spared the Trainer's own work. All clip at 1.
"""

import importlib
import itertools
import os
import sys
import tempfile
import time
from typing import Any

import torch
import torch.distributed as dist
import transformers
from sharded_stacks import STACKS

WARM_UP, REPEATS = 2, 6
stack, rank = sys.argv[1], int(os.environ["OMPI_COMM_WORLD_RANK"])
ends: list[float] = []


class Clock(transformers.TrainerCallback):
    def on_step_end(self, *_: Any, **__: Any) -> None:
        ends.append(time.perf_counter())


def through_trainer() -> torch.nn.Module:
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", OMP_NUM_THREADS="1")
    ours = importlib.import_module("gradwire.transformers")
    options = {"per_device_train_batch_size": 1, "max_steps": WARM_UP + REPEATS, "use_cpu": True}
    options |= {"learning_rate": 1e-3, "weight_decay": 0.01}  # type: ignore[dict-item]
    config = {"zero_optimization": {"stage": 3}, "optimizer": {"type": "AdamW"}}
    data = [{"input_ids": each, "labels": each} for each in tokens] * (WARM_UP + REPEATS)
    with tempfile.TemporaryDirectory() as folder:
        args = ours.TrainingArguments(
            folder,
            deepspeed=config,
            lr_scheduler_type="constant",
            train_sampling_strategy="sequential",
            save_strategy="no",
            **options,
        )
        ours.Trainer(net, args, train_dataset=data, callbacks=[Clock()]).train()
    return net


def in_a_plain_loop() -> torch.nn.Module:
    model, step = STACKS[stack](net, net.transformer.h, 1.0)
    for _ in range(WARM_UP + REPEATS):
        step(model(mine := tokens[rank : rank + 1], labels=mine, use_cache=False).loss)
        ends.append(time.perf_counter())
    return model


torch.set_num_threads(1)
dist.init_process_group("gloo", f"file://{sys.argv[-1]}", rank=rank, world_size=2)
torch.manual_seed(0)
steady: dict[str, Any] = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0}
net = transformers.GPT2LMHeadModel(transformers.GPT2Config(**steady))
tokens = torch.randint(net.config.vocab_size, (2, 64))
trained = through_trainer() if stack == "trainer" else in_a_plain_loop()
with torch.no_grad():
    moved = trained(tokens[:1]).logits[0, :-1].gather(1, tokens[0, 1:, None]).flatten()
if rank == 0:
    print("\nmoved:", *moved.tolist())
    print("seconds:", *(b - a for a, b in itertools.pairwise(ends[WARM_UP - 1 :])), flush=True)
dist.barrier()
os._exit(0)  # DeepSpeed leaves threads of Gloo's running, which abort an ordinary exit

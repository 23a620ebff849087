"""Measures a real model's steps and their peak memory: model_step.py MODEL STACK STORE.

GPT-2's stack "trainer" is Hugging Face's Trainer on Gradwire, at stage 3. The others run in a plain
loop, and so are spared the Trainer's own work. It also prints a sample of the trained model's
output, which must be the same under all stacks.
"""

import importlib
import itertools
import operator
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from footprint import Footprint
from sharded_stacks import STACKS
from torch import nn

ROOT = Path(__file__).resolve().parents[3]
sys.path += [str(ROOT / "examples/pytorch"), str(ROOT / "tests/bench/gpu")]
name, stack, rank = sys.argv[1], sys.argv[2], int(os.environ["OMPI_COMM_WORLD_RANK"])
WARM_UP, TIMED, WATCHED = (5, 30, 10) if name == "dlrm" else (2, 4, 1)
STEPS = WARM_UP + TIMED + WATCHED
ends: list[float] = []


def end_step(*_: Any, **__: Any) -> None:
    ends.append(time.perf_counter())
    if len(ends) == WARM_UP + TIMED:
        footprint.start()


def repeat(step: Callable[[int], object]) -> None:
    for number in range(STEPS):
        step(number)
        end_step()


def through_trainer(net: nn.Module, tokens: torch.Tensor) -> None:
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", OMP_NUM_THREADS="1")
    ours = importlib.import_module("gradwire.transformers")
    clock = type("Clock", (library.TrainerCallback,), {"on_step_end": end_step})
    with tempfile.TemporaryDirectory() as folder:
        args = ours.TrainingArguments(
            folder,
            deepspeed={"zero_optimization": {"stage": 3}, "optimizer": {"type": "AdamW"}},
            per_device_train_batch_size=1,
            max_steps=STEPS,
            learning_rate=1e-3,
            weight_decay=0.01,
            lr_scheduler_type="constant",
            train_sampling_strategy="sequential",
            save_strategy="no",
            use_cpu=True,
        )
        data = [{"input_ids": each, "labels": each} for each in tokens] * STEPS
        ours.Trainer(net, args, train_dataset=data, callbacks=[clock()]).train()


def gpt2() -> Callable[[], Any]:
    """124M weights and 64 tokens a rank, under AdamW, clipped."""
    model = net = library.GPT2LMHeadModel(
        library.GPT2Config(resid_pdrop=0, embd_pdrop=0, attn_pdrop=0)
    )
    tokens = torch.randint(net.config.vocab_size, (2, 64))
    if stack == "trainer":
        through_trainer(net, tokens)
    else:
        model, step = STACKS[stack](net, net.transformer.h, 1.0)
        mine = tokens[rank : rank + 1]
        repeat(lambda _: step(model(mine, labels=mine, use_cache=False).loss))
    return lambda: model(tokens[:1]).logits[0, :-1].gather(1, tokens[0, 1:, None])


def resnet() -> Callable[[], Any]:
    """ResNet-50 and four images of 224 by 224 a rank, under AdamW."""
    net = library.ResNet()
    images, labels = torch.randn(2, 4, 3, 224, 224), torch.randint(1000, (2, 4))
    model, step = STACKS[stack](net, net.blocks, 0)
    repeat(lambda _: step(model(images[rank], labels[rank])))
    return lambda: model(images[0], labels[0])


def in_torchrec(net: Any, rows: list[int]) -> tuple[nn.Module, Callable[[Any], Any]]:
    """Shards the tables as the stack's name says. Gives the model, and what prepares its ids."""
    torchrec: Any = importlib.import_module("torchrec")
    plans: Any = importlib.import_module("torchrec.distributed.sharding_plan")
    keys = [f"table_{at}" for at in range(len(rows))]
    configs = [
        torchrec.EmbeddingBagConfig(
            name=key,
            embedding_dim=64,
            num_embeddings=count,
            feature_names=[key],
            pooling=torchrec.PoolingType.MEAN,
            init_fn=lambda each: nn.init.constant_(each, 0.01),
        )
        for key, count in zip(keys, rows, strict=True)
    ]
    net.tables = torchrec.EmbeddingBagCollection(configs, device=torch.device("meta"))
    net.pool = lambda ids: operator.itemgetter(*keys)(net.tables(ids).to_dict())
    importlib.import_module(
        "torchrec.optim.apply_optimizer_in_backward"
    ).apply_optimizer_in_backward(
        torch.optim.Adagrad, net.tables.parameters(), {"lr": 0.01, "eps": 1e-10}
    )
    shards = {
        key: plans.row_wise() if stack == "row_wise" else plans.table_wise(rank=at % 2)
        for at, key in enumerate(keys)
    }
    plan = plans.construct_module_sharding_plan(
        net.tables, shards, local_size=2, world_size=2, device_type="cpu"
    )
    model = torchrec.distributed.DistributedModelParallel(
        net,
        device=torch.device("cpu"),
        plan=torchrec.distributed.types.ShardingPlan({"tables": plan}),
    )

    def jagged(bags: list[torch.Tensor]) -> Any:
        lengths = torch.cat([torch.full((len(ids),), ids.shape[1]) for ids in bags])
        return torchrec.KeyedJaggedTensor(
            keys, torch.cat([ids.flatten() for ids in bags]), lengths=lengths
        )

    return model, jagged


def dlrm() -> Callable[[], Any]:
    """The example's, with 2.8M rows of 64 and 1,024 clicks a rank, under Adagrad."""
    rows = library.rows_of_tables(1_000_000)
    with torch.device("meta"):
        net = library.DLRM(rows, 64)
    for layer in (*net.bottom[::2], *net.top[::2]):
        layer.to_empty(device="cpu").reset_parameters()
    layers = [*net.bottom.parameters(), *net.top.parameters()]
    prepare: Callable[[Any], Any] = list
    if stack == "fully_sharded":
        model = library.gwt.FullyShardedDataParallel(
            net, init=lambda each: each in list(net.tables) and each.weight.fill_(0.01)
        )
        optimizer = library.gwt.optim.Adagrad(model.parameters())
    elif stack == "replicated":
        for table in net.tables.to_empty(device="cpu"):
            nn.init.constant_(table.weight, 0.01)
        model = nn.parallel.DistributedDataParallel(net, gradient_as_bucket_view=True)
        optimizer = torch.optim.Adagrad(model.parameters())
    else:
        model, prepare = in_torchrec(net, rows)
        optimizer = torch.optim.Adagrad(layers, fused=True)
    drawn = (library.clicks(2 * number + rank, 1024, rows) for number in range(STEPS))
    batches = [(numbers, prepare(bags), labels) for numbers, bags, labels in drawn]

    def step(number: int) -> None:
        *inputs, labels = batches[number]
        torch.autograd.backward(
            nn.functional.binary_cross_entropy_with_logits(model(*inputs), labels)
        )
        optimizer.step()
        optimizer.zero_grad()

    repeat(step)
    return lambda: model(*batches[0][:2])[:64]


library: Any = importlib.import_module({"gpt2": "transformers", "resnet": "models"}.get(name, name))
torch.set_num_threads(1)
dist.init_process_group("gloo", f"file://{sys.argv[-1]}", rank=rank, world_size=2)
# So that no stack's code counts as memory.
IMPORTS = {
    "zero3": "deepspeed",
    "trainer": "gradwire.transformers",
    "row_wise": "torchrec",
    "table_wise": "torchrec",
}
os.environ["DS_ACCELERATOR"] = "cpu"
for module in "torch.distributed.fsdp", "torch._dynamo", IMPORTS.get(stack, "torch"):
    importlib.import_module(module)
getattr(library, "GPT2LMHeadModel", None)
footprint = Footprint()
torch.manual_seed(0)
evaluate = {"gpt2": gpt2, "resnet": resnet, "dlrm": dlrm}[name]()
peak = footprint.peak()
with torch.no_grad():
    moved = evaluate().flatten()
if rank == 0:
    print("\nmoved:", *moved.tolist())
    print("seconds:", *(b - a for a, b in itertools.pairwise(ends[WARM_UP - 1 : WARM_UP + TIMED])))
    print("peak:", peak, flush=True)
dist.barrier()
os._exit(0)  # DeepSpeed leaves threads of Gloo's running, which abort an ordinary exit

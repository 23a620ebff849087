"""Trains Hugging Face's GPT-2 under bf16 autocast with Gradwire and with stock torch, and compares.

Start it with `gradwire run`. Ranks share GPU 0 unless there is one for each. Each line is
`name | measured | limits | passed` or `FAILED`.
"""

import argparse
import copy
import importlib.util
import os
import sys
import tempfile
from typing import NamedTuple

import shared_card
import torch
import torch.distributed as dist
from torch import nn

import gradwire.torch as gwt

STEPS, WARM_UP_STEPS, DECAY, MAX_NORM, WORDS_USED = 16, 4, 0.1, 0.5, 16
#: The gradient of the keys' bias is only rounding error, which the default would make whole steps.
EPSILON = 1e-6
#: A change in a weight's last bit can change how bf16 rounds, so the runs drift apart.
LIMITS = {
    "losses": 0.01,  # the worst step
    "first norm": 0.01,  # Adam and clipping would both hide a wrong scale of the gradients
    "weights": 0.05,  # over how far training has moved them
    "worst tensor": 0.25,  # the same, since a small tensor counts for little among all
}
LEAST_FALL = 0.1


class Sizes(NamedTuple):
    layers: int
    width: int
    heads: int
    words: int
    length: int
    batch: int
    rate: float = 2e-4


#: Ranks that share a card take turns on it, so they get fewer weights to send, yet several buckets.
ONE_RANK, SEVERAL_RANKS = Sizes(12, 768, 12, 50257, 256, 8), Sizes(4, 512, 8, 8191, 128, 8)
REHEARSAL = Sizes(2, 32, 2, 257, 16, 4, rate=3e-3)


class Run(NamedTuple):
    losses: torch.Tensor  #: averaged over the ranks
    first_norm: float
    weights: list[torch.Tensor]


def make_model(sizes: Sizes) -> nn.Module:
    from transformers import GPT2Config, GPT2LMHeadModel

    config = GPT2Config(
        n_layer=sizes.layers,
        n_embd=sizes.width,
        n_head=sizes.heads,
        vocab_size=sizes.words,
        bos_token_id=None,
        eos_token_id=None,
        resid_pdrop=0.0,
        embd_pdrop=0.0,
        attn_pdrop=0.0,
        use_cache=False,
    )
    torch.manual_seed(0)
    return GPT2LMHeadModel(config)


def make_batches(sizes: Sizes) -> torch.Tensor:
    """Few words occur, which the model soon learns. Each rank's text is its own."""
    generator = torch.Generator().manual_seed(1 + dist.get_rank())
    ids = torch.randint(WORDS_USED, (STEPS, sizes.batch, sizes.length), generator=generator)
    return ids * (sizes.words // WORDS_USED)


def train(first: nn.Module, batches: torch.Tensor, rate: float, way: str) -> Run:
    module = copy.deepcopy(first).to(batches.device).train()
    model: nn.Module
    optimizer: torch.optim.Optimizer
    if way == "stock":
        model = nn.parallel.DistributedDataParallel(module)
        optimizer = torch.optim.AdamW(model.parameters(), rate, eps=EPSILON, weight_decay=DECAY)
    else:
        model, shard = gwt.DistributedDataParallel(module), way == "sharded"
        optimizer = gwt.optim.AdamW(
            model.parameters(),
            rate,
            eps=EPSILON,
            weight_decay=DECAY,
            max_grad_norm=MAX_NORM,
            shard=shard,
        )
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 0.2, total_iters=WARM_UP_STEPS)
    losses, first_norm = [], None
    for ids in batches:
        optimizer.zero_grad()
        with torch.autocast(ids.device.type, torch.bfloat16):
            loss = model(input_ids=ids, labels=ids).loss
        loss.backward()
        if way == "stock":
            norm = nn.utils.clip_grad_norm_(model.parameters(), MAX_NORM)
        optimizer.step()
        schedule.step()
        losses.append(loss.detach())
        if first_norm is None:  # only once, since waiting for the GPU could hide a race
            first_norm = (
                optimizer.report.grad_norm
                if isinstance(optimizer, gwt.optim.AdamW)
                else norm.item()
            )
    mean = torch.stack(losses).float().cpu() / dist.get_world_size()
    dist.all_reduce(mean)
    return Run(mean, first_norm or 0.0, [each.detach().cpu() for each in module.parameters()])


def distances(these: list[torch.Tensor], those: list[torch.Tensor]) -> torch.Tensor:
    return torch.stack([torch.dist(a, b) for a, b in zip(these, those, strict=True)])


def differences(ours: Run, stock: Run, first: nn.Module) -> dict[str, float]:
    apart = distances(ours.weights, stock.weights)
    moved = distances(stock.weights, [each.detach() for each in first.parameters()])
    return {
        "losses": (ours.losses / stock.losses - 1).abs().max().item(),
        "first norm": abs(ours.first_norm / stock.first_norm - 1),
        "weights": (apart.norm() / moved.norm()).item(),
        "worst tensor": (apart / moved).max().item(),
    }


def replicas_are_equal(run: Run) -> bool:
    own = torch.cat([each.flatten() for each in run.weights])
    dist.broadcast(rank_0s := own.clone(), 0)
    dist.all_reduce(unequal := (own != rank_0s).sum())
    return not unequal


def judge(name: str, ours: Run, stock: Run, first: nn.Module) -> bool:
    found = differences(ours, stock, first)
    start, end = ours.losses[0].item(), ours.losses[-1].item()
    conditions = {
        **{f"{key} too far off": found[key] <= limit for key, limit in LIMITS.items()},
        "the loss did not fall": end <= (1 - LEAST_FALL) * start,
        "nothing was clipped": stock.first_norm > MAX_NORM,
        "the ranks' weights differ": replicas_are_equal(ours),
    }
    faults = [fault for fault, holds in conditions.items() if not holds]
    off = ", ".join(f"{key} {value:.2%}" for key, value in found.items())
    measured = "; ".join([*faults, f"loss {start:.2f} to {end:.2f}", f"off stock's by: {off}"])
    limits = ", ".join(f"{limit:.0%}" for limit in LIMITS.values())
    if dist.get_rank() == 0:
        print(f"{name} | {measured} | {limits} | {'FAILED' if faults else 'passed'}", flush=True)
    return not faults


def join_ranks(rehearse: bool, transport: str) -> torch.device:
    """Stock DDP gets Gloo, which takes ranks that share a card."""
    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    os.environ.update(GRADWIRE_DEVICE_TRANSPORT=transport, GRADWIRE_TIMEOUT="60")
    is_shared = torch.cuda.device_count() < ranks
    if nccl_on_one_card := is_shared and transport == "nccl" and not rehearse:
        shared_card.allow_nccl()
    device = torch.device("cpu") if rehearse else torch.device("cuda", 0 if is_shared else rank)
    if not rehearse:
        torch.cuda.set_device(device)
    # A TCP store looks names up, which is slow on a machine without a network.
    store = f"file://{tempfile.gettempdir()}/gradwire-store-{os.environ['GRADWIRE_JOB']}"
    dist.init_process_group("gloo", store, rank=rank, world_size=ranks)
    if nccl_on_one_card:
        shared_card.exit_unless_nccl_starts()
    return device


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="a small model on the CPU")
    parser.add_argument("--transport", choices=("auto", "host", "nccl"), default="auto")
    options = parser.parse_args()
    if not importlib.util.find_spec("transformers"):
        print("not run: transformers is not installed", flush=True)
        return shared_card.NOT_RUN
    device, ranks = join_ranks(options.rehearse, options.transport), dist.get_world_size()
    sizes = REHEARSAL if options.rehearse else ONE_RANK if ranks == 1 else SEVERAL_RANKS
    first, batches = make_model(sizes), make_batches(sizes).to(device)
    millions = sum(each.numel() for each in first.parameters()) / 1e6
    name = f"GPT-2 ({millions:.3g}M) on {ranks} rank(s), {device.type}"
    if options.transport != "auto":
        name += f" through {options.transport}"
    stock = train(first, batches, sizes.rate, "stock")
    passed = [
        judge(f"{name}, {way}", train(first, batches, sizes.rate, way), stock, first)
        for way in ("replicated", "sharded")
    ]
    dist.barrier()  # a rank that fails ends the others, perhaps before rank 0 has printed
    dist.destroy_process_group()
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())

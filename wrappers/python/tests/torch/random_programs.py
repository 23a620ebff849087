"""Seeded small training programs, and what stock PyTorch gives for each in one process.

Nothing here imports Gradwire.
"""

import math
import random
from dataclasses import dataclass

import torch
from torch import nn

STEPS, EXAMPLES, WORDS, WIDTH = 6, 48, 11, 5
RULES = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.5, "nesterov": True}),
    ("Adam", {"eps": 0.1, "weight_decay": 0.1}),
    ("AdamW", {"eps": 0.1, "weight_decay": 0.1, "amsgrad": True}),
    ("Adagrad", {"eps": 0.3, "lr_decay": 0.1}),
]
TABLE_RULES = [("SGD", {}), ("Adagrad", {"eps": 0.3}), ("SparseAdam", {"eps": 0.01})]
#: What a user does in one of the steps. The last two are mistakes of a single rank.
HABITS = [
    *("no_step", "overflow", "hook", "freeze", "thaw", "adapter", "rate", "shrink", "swap_data"),
    *("evaluate", "keep_zeros", "last_unsynced", "torch_clip", "own_rate", "own_weights"),
]


@dataclass
class Program:
    seed: int
    dtype: torch.dtype
    layers: list[str]
    table: str
    rule: tuple[str, dict]
    table_rule: tuple[str, dict]
    optimizer: str
    passes: int
    clip: float | None
    scale: float | str | None
    schedule: str | None  #: of a pipeline of two stages
    ranks: int
    resume: tuple[int, int] | None  #: before which step, and on how many ranks
    habits: dict[int, str]

    @classmethod
    def draw(cls, seed):
        pick = (chance := random.Random(seed)).choice
        optimizer = pick(["torch", "whole", "whole", "sharded", "sharded"])
        is_ours = optimizer != "torch"
        schedule = pick([None] * 6 + ["gpipe", "1f1b", "zero_bubble"])
        sizes = [2, 4] if schedule else [1, 2, 3, 4]
        narrow = [torch.bfloat16, torch.float16] * is_ours
        kinds = ["plain", "transposed", "gaps", "frozen", "unused", "experts", "twice"]
        clip, scale = (
            (pick([None, 0.2]), pick([None, 64.0, "dynamic"])) if is_ours else (None, None)
        )
        habits = {step: pick(HABITS) for step in chance.sample(range(STEPS), chance.randrange(5))}
        return cls(
            seed=seed,
            dtype=pick([torch.float32, torch.float32, torch.float64, *narrow]),
            layers=chance.choices(kinds, k=chance.randint(2, 4)),
            table=pick(["dense", "sparse", "tied"]),
            rule=pick(RULES),
            table_rule=pick(TABLE_RULES),
            optimizer=optimizer,
            passes=pick([1, 1, 2, 3]),
            clip=clip,
            scale=scale,
            schedule=schedule,
            ranks=pick(sizes[-3:]),
            resume=pick([None, (chance.randrange(1, STEPS), pick(sizes))]) if is_ours else None,
            habits={step: each for step, each in habits.items() if each != "overflow" or clip},
        )

    def batch(self, step):
        generator = torch.Generator().manual_seed(STEPS * self.seed + step)
        words = torch.randint(WORDS, (EXAMPLES,), generator=generator).sort().values
        targets = torch.randn(EXAMPLES, WORDS, generator=generator) + 1
        if self.habits.get(step) == "overflow":
            targets[-1, 0] = math.inf
        return words.clamp(max=WORDS - 1 - step % 3), targets


def loss_of(output, targets):
    return (
        (output[0].to(torch.promote_types(output[0].dtype, torch.float32)) - targets)
        .square()
        .mean()
    )


class Table(nn.Embedding):
    def forward(self, words):
        return super().forward(words), words


class Layer(nn.Module):
    def __init__(self, kind, outputs=WIDTH):
        super().__init__()
        self.kind = kind
        self.weight = nn.Parameter(torch.randn(outputs, WIDTH) / 3, kind != "frozen")
        self.bias = nn.Parameter(torch.randn(outputs) / 3)
        if kind in ("unused", "experts"):
            self.other = nn.Parameter(torch.randn(WIDTH))

    def forward(self, x, words):
        for _ in range(1 + (self.kind == "twice")):
            x = nn.functional.linear(x, self.weight, self.bias).tanh()
        is_last_word = words == WORDS - 1  # on one rank, in one pass, in every third step
        if self.kind == "experts" and is_last_word.any():
            x = x + is_last_word[:, None] * self.other
        for name, weights in self.named_parameters():
            x = x + weights if name.startswith("adapter") else x
        return x, words


class Chain(nn.Sequential):
    def forward(self, *values):
        for module in self:
            values = module(*values)
        return values


def make_model(program, seed):
    """Its two halves are the stages of a pipeline."""
    torch.manual_seed(seed)
    table, head = Table(WORDS, WIDTH, sparse=program.table == "sparse"), Layer("plain", WORDS)
    first, *rest = layers = list(map(Layer, program.layers))
    net = Chain(Chain(table, first), Chain(*rest, head)).to(program.dtype)
    if program.table == "tied":
        head.weight = table.weight
    for each in layers:
        if each.kind == "transposed":
            each.weight.data = each.weight.data.t().contiguous().t()
        elif each.kind == "gaps":
            each.weight.data = each.weight.data.repeat_interleave(2, 1)[:, ::2]
    return net


def groups_of(program, parameters, table):
    """For each rule: its name, its options and its parameters."""
    parameters = list(parameters)
    rows = [each for each in parameters if each is table and program.table == "sparse"]
    dense = [each for each in parameters if not rows or each is not table]
    return [(*program.rule, dense)] + [(*program.table_rule, rows)] * len(rows)


def change_model(net, habit, step, noise=0):
    """Makes the changes that a resumed program has to repeat. Returns any new parameter."""
    layer = net[step % 2][step % 2 - 1]
    if habit == "hook" and layer.bias.requires_grad:
        layer.bias.register_hook(lambda gradient: gradient * 2)
    elif habit in ("freeze", "thaw"):
        for each in (layer.bias,) if habit == "freeze" else layer.parameters():
            each.requires_grad_(habit == "thaw")
    elif habit == "adapter":
        adapter = nn.Parameter(torch.full_like(layer.bias, 0.25 + noise))
        layer.register_parameter(f"adapter{step}", adapter)
        return adapter
    return None


class Reference:
    """Steps float32 masters for 16-bit weights, and clips and skips by hand."""

    def __init__(self, program):
        self.program, self.net = program, make_model(program, program.seed)
        self.masters, self.optimizers = {}, []
        for group in groups_of(program, self.net.parameters(), self.net[0][0].weight):
            self._add(*group)

    def _add(self, rule, options, parameters):
        wide = torch.promote_types(self.program.dtype, torch.float32)
        masters = {each: each.detach().to(wide, copy=True) for each in parameters}
        self.masters.update(masters)
        self.optimizers.append(getattr(torch.optim, rule)(masters.values(), lr=0.2, **options))

    def run(self):
        for step in range(STEPS):
            self._step(step, self.program.habits.get(step))
        return self.net

    def _step(self, step, habit):
        if (adapter := change_model(self.net, habit, step)) is not None:
            self._add(*self.program.rule, [adapter])
        for each in self.optimizers if habit in ("rate", "own_rate") else ():
            each.param_groups[0]["lr"] /= 2
        for weights, master in self.masters.items() if habit in ("shrink", "own_weights") else ():
            master.copy_(weights.detach().mul_(0.5))
        self.net.zero_grad(set_to_none=habit != "keep_zeros")
        words, targets = self.program.batch(step)
        loss_of(self.net(words), targets).backward()
        if habit in ("no_step", "overflow"):
            return
        gradients = {w: w.grad.double() for w in self.masters if w.grad is not None}
        for limit in (0.1 if habit == "torch_clip" else None, self.program.clip):
            norm = math.sqrt(sum(each.to_dense().square().sum() for each in gradients.values()))
            factor = 1 if limit is None else min(1, limit / (norm + 1e-6))
            gradients = {weights: each * factor for weights, each in gradients.items()}
        for weights, master in self.masters.items():
            master.grad = gradients[weights].to(master.dtype) if weights in gradients else None
        for each in self.optimizers:
            each.step()
        for weights, master in self.masters.items():
            weights.detach().copy_(master)

"""Trains a small prefix language model, cut into pipeline stages, to continue lines of text.

    gradwire run -n 2 python prefix_lm.py                        WordNet: from a word to its gloss
    gradwire run -n 4 python prefix_lm.py --depth 2 lines.txt    two replicas of two stages

A line's prefix, which the model reads in both directions, ends at its first tab, or else after a
third of it. Stages pass (hidden state, bool mask, positions), cut to the longest line of each
micro-batch. The first and the last stage share one table of byte vectors.
"""

import argparse
import math
import sys
from collections.abc import Iterator
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn

import gradwire.torch as gwt

END, SYMBOLS, IGNORED = 256, 257, -100
LONGEST, HEADS = 96, 4
WORDNET = Path("/usr/share/wordnet")

Line = tuple[bytes, int]  #: its bytes, and how many of them are the prefix


def read_wordnet() -> Iterator[str]:
    """An entry's fifth field is its first word, and its gloss follows a bar."""
    for part in ("noun", "verb", "adj", "adv"):
        for entry in (WORDNET / f"data.{part}").read_text(encoding="utf-8").splitlines():
            if not entry.startswith(" "):
                word = entry.split(maxsplit=5)[4].replace("_", " ")
                yield f"{word}\t{entry.partition('|')[2].strip()}"


def read_lines(path: Path | None) -> list[Line]:
    texts = path.read_text(encoding="utf-8-sig").split("\n") if path else read_wordnet()
    cut = (text.encode()[:LONGEST] for text in texts if text.strip())
    return [(line, line.find(b"\t") + 1 or max(len(line) // 3, 1)) for line in cut]


def make_batch(lines: list[Line]) -> tuple[tuple[torch.Tensor, torch.Tensor], torch.Tensor]:
    """The inputs, (bytes padded with END, prefix lengths), and the byte that follows each."""
    tokens = torch.full((len(lines), max(len(line) for line, _ in lines)), END)
    targets = torch.full_like(tokens, IGNORED)
    for row, (line, prefix) in enumerate(lines):
        tokens[row, : len(line)] = torch.tensor(list(line))
        targets[row, prefix - 1 : len(line)] = torch.tensor([*line[prefix:], END])
    return (tokens, torch.tensor([prefix for _, prefix in lines])), targets


def mean_loss(logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """The mean over the lines of each one's mean loss for a byte."""
    targets = targets[:, : logits.size(1)]
    losses = F.cross_entropy(logits.flatten(0, 1), targets.flatten(), reduction="none")
    return (losses.view(targets.shape).sum(1) / (targets != IGNORED).sum(1)).mean()


def rotate(vectors: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
    """Rotary position encoding."""
    first, second = vectors.chunk(2, -1)
    half = first.size(-1)
    angles = positions[:, None] * 1000 ** -(torch.arange(half, dtype=vectors.dtype) / half)
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([first * cos - second * sin, first * sin + second * cos], -1)


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.attend = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Linear(width, width)
        self.mix = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(
        self, hidden: torch.Tensor, mask: torch.Tensor, positions: torch.Tensor
    ) -> torch.Tensor:
        query, key, value = self.attend(hidden).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        query, key = rotate(query, positions), rotate(key, positions)
        seen = F.scaled_dot_product_attention(query, key, value, mask[:, None])
        hidden = hidden + self.merge(seen.transpose(1, 2).flatten(2))
        result: torch.Tensor = hidden + self.mix(hidden)
        return result


class Stage(nn.Module):
    """Stage `number` of `count`. A layer starts the same however the model is cut."""

    def __init__(self, number: int, count: int, layers: int, width: int) -> None:
        super().__init__()
        self.is_first, self.is_last = number == 0, number == count - 1
        self.blocks = nn.ModuleDict()
        for layer in range(number * layers // count, (number + 1) * layers // count):
            torch.manual_seed(1 + layer)
            self.blocks[str(layer)] = Block(width)
        if self.is_first or self.is_last:
            torch.manual_seed(0)
            self.table = nn.Parameter(torch.randn(SYMBOLS, width) / width)
        if self.is_last:
            self.norm = nn.LayerNorm(width)

    def embed(self, tokens: torch.Tensor, prefixes: torch.Tensor) -> tuple[torch.Tensor, ...]:
        positions = torch.arange(int((tokens != END).sum(1).max()))
        mask = (positions <= positions[:, None]) | (positions < prefixes[:, None, None])
        hidden = F.embedding(tokens[:, : len(positions)], self.table) * self.table.size(1)
        return hidden, mask, positions

    def forward(self, *arguments: torch.Tensor) -> torch.Tensor | tuple[torch.Tensor, ...]:
        hidden, mask, positions = self.embed(*arguments) if self.is_first else arguments
        for block in self.blocks.values():
            hidden = block(hidden, mask, positions)
        return self.norm(hidden) @ self.table.T if self.is_last else (hidden, mask, positions)


def make_pipeline(
    grid: gwt.Grid, schedule: str, microbatches: int, layers: int, width: int
) -> gwt.Pipeline:
    count = grid.depth * (2 if schedule == "interleaved" else 1)
    stages = [Stage(number, count, layers, width) for number in grid.stages(count)]
    holders = [stage for stage in stages if stage.is_first or stage.is_last]
    for holder in holders[1:]:
        holder.table = holders[0].table  # both ends are on this rank
    return gwt.Pipeline(
        stages,
        loss_fn=mean_loss,
        microbatches=microbatches,
        schedule=schedule,
        grid=grid,
        tied={"table": holders[0].table} if holders else {},
    )


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("text", nargs="?", type=Path, help="a UTF-8 file; default: WordNet")
    schedules = ["gpipe", "1f1b", "interleaved", "zero_bubble"]
    parser.add_argument("--schedule", choices=schedules, default="1f1b")
    parser.add_argument("--depth", type=int, help="ranks in a pipeline; default: all")
    for name, default in {"steps": 200, "batch": 30, "microbatches": 4}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--layers", type=int, default=4)
    parser.add_argument("--width", type=int, default=64, help=f"a multiple of {2 * HEADS}")
    return parser.parse_args()


def main() -> None:
    options = parse_arguments()
    try:
        lines = read_lines(options.text)
    except (OSError, UnicodeError) as error:
        hint = "" if options.text else ". Install wordnet-base, or name a text file"
        sys.exit(f"cannot read the text: {error}{hint}")
    if len(lines) < 10:
        sys.exit(f"the text has {len(lines)} lines, but needs 10 or more")
    order = torch.Generator().manual_seed(0)
    lines = [lines[at] for at in torch.randperm(len(lines), generator=order).tolist()]
    held_out = min(len(lines) // 10, 256)
    test, train = lines[:held_out], lines[held_out:]

    grid = gwt.Grid(options.depth)
    if min(options.batch, held_out) < grid.replicas:
        sys.exit(f"the batch and a tenth of the text each need {grid.replicas} lines or more")
    sizes = options.microbatches, options.layers, options.width
    pipe = make_pipeline(grid, options.schedule, *sizes)
    optimizer = gwt.optim.AdamW(pipe.parameters(), lr=3e-3, max_grad_norm=1.0)
    say = print if grid.replica == grid.place == 0 else lambda _: None
    if options.text is None:
        say("Data: the glosses of WordNet 3.0, copyright 2006 Princeton University")

    for step in range(1, options.steps + 1):
        picks = torch.randint(len(train), (options.batch,), generator=order)
        batch = make_batch([train[at] for at in picks[grid.replica :: grid.replicas].tolist()])
        loss = pipe.step(*batch)
        optimizer.step()
        optimizer.zero_grad()
        if step == 1 or step % 50 == 0:
            say(f"step {step}: {loss / math.log(2):.3f} bits a byte")
    loss = pipe.evaluate(*make_batch(test[grid.replica :: grid.replicas]))
    say(f"held-out bits a byte: {loss / math.log(2):.3f}")


if __name__ == "__main__":
    main()

"""Trains the quickstart's text classifier in PyTorch, on any number of ranks:

    gradwire run -n 2 python classifier.py FILE            with Gradwire
    gradwire run -n 2 python classifier.py FILE --stock    with torch's DDP and optimizers

FILE has lines of the form "__label__name some text". The model looks up a text's words and word
pairs in a large table, takes the mean of those rows, and applies a linear layer. The two stacks
differ only in `distribute`.
"""

import argparse
import functools
import re
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.optim import Optimizer

import gradwire.torch as gwt

BUCKETS, WIDTH, BATCH, HOLD_OUT_EVERY = 1 << 20, 32, 256, 10
LABEL = "__label__"
WORD = re.compile("[0-9A-Za-z\x80-\x9f\xc0-\u1fff\u2080-\U0010ffff]+")


def fnv1a(data: bytes, state: int = 14695981039346656037) -> int:
    for byte in data:
        state = (state ^ byte) * 1099511628211 & 0xFFFFFFFFFFFFFFFF
    return state


hash_word = functools.cache(fnv1a)


def features_of(text: str) -> list[int]:
    """The row of each word, each followed by the row of the pair that it ends."""
    hashes, previous = [], None
    for match in WORD.findall(text):
        word = match.encode(errors="surrogateescape").lower()
        hashes.append(hash_word(word))
        if previous:
            hashes.append(fnv1a(b" " + word, hash_word(previous)))
        previous = word
    return [(each ^ each >> 32) % BUCKETS for each in hashes]


class Corpus:
    """Every example's features, end to end, and its label."""

    def __init__(self, path: Path) -> None:
        classes: dict[str, int] = {}
        labels, lengths, features = [], [], []
        text = path.read_text(encoding="utf-8", errors="surrogateescape")
        for number, line in enumerate(text.split("\n"), 1):
            label, *words = re.split("[ \t]", line.lstrip("\ufeff \t"), maxsplit=1)
            if not label:
                continue
            if not label.startswith(LABEL) or label == LABEL:
                raise ValueError(f"line {number}: no label: a line must start with {LABEL}name")
            row = features_of("".join(words))
            labels.append(classes.setdefault(label, len(classes)))
            lengths.append(len(row))
            features += row
        if len(labels) < HOLD_OUT_EVERY:
            raise ValueError("needs 10 examples or more, since every tenth is held out")
        self.classes = len(classes)
        self.labels = torch.tensor(labels)
        self.lengths = torch.tensor(lengths)
        self.starts = self.lengths.cumsum(0) - self.lengths
        self.features = torch.tensor(features, dtype=torch.int64)

    def batch(self, examples: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The features and offsets that an EmbeddingBag takes, and the labels."""
        lengths = self.lengths[examples]
        offsets = lengths.cumsum(0) - lengths
        shifts = (self.starts[examples] - offsets).repeat_interleave(lengths)
        return self.features[shifts + torch.arange(len(shifts))], offsets, self.labels[examples]


class Classifier(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        table = torch.empty(BUCKETS, WIDTH).uniform_(-1 / WIDTH, 1 / WIDTH)
        self.table = nn.EmbeddingBag.from_pretrained(table, freeze=False, mode="mean", sparse=True)
        self.linear = nn.Linear(WIDTH, classes)

    def forward(self, features: Tensor, offsets: Tensor) -> Tensor:
        scores: Tensor = self.linear(self.table(features, offsets))
        return scores


def distribute(net: Classifier, stock: bool) -> tuple[nn.Module, list[Optimizer]]:
    if stock:
        return nn.parallel.DistributedDataParallel(net), [
            torch.optim.SparseAdam(net.table.parameters(), lr=0.01),
            torch.optim.Adam(net.linear.parameters(), lr=0.01, fused=True),
        ]
    # One optimizer serves all parameters: a sparse gradient updates only its own rows.
    return gwt.DistributedDataParallel(net), [gwt.optim.Adam(net.parameters(), lr=0.01)]


def train_epoch(
    model: nn.Module, optimizers: list[Optimizer], corpus: Corpus, examples: Tensor
) -> float:
    """Takes this rank's share of each step's examples, and returns its mean loss."""
    rank, ranks = dist.get_rank(), dist.get_world_size()
    steps = examples.split(BATCH * ranks)
    total = 0.0
    for step in steps:
        features, offsets, labels = corpus.batch(step[rank::ranks])
        loss = nn.functional.cross_entropy(model(features, offsets), labels, reduction="sum")
        loss = loss * (ranks / len(step))  # the mean over all ranks, even if the shares are uneven
        loss.backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        total += loss.item()
    return total / len(steps)


def say(line: str) -> None:
    if dist.get_rank() == 0:
        print(line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains a text classifier on several ranks.")
    parser.add_argument("file", type=Path, help='lines of the form "__label__name some text"')
    parser.add_argument("--stock", action="store_true", help="use torch's DDP and optimizers")
    parser.add_argument("--epochs", type=int, default=3)
    arguments = parser.parse_args()
    try:
        corpus = Corpus(arguments.file)
    except (OSError, ValueError) as error:
        sys.exit(f"classifier: {arguments.file}: {error}")

    dist.init_process_group("gloo")
    torch.manual_seed(1)  # all ranks shuffle alike
    net = Classifier(corpus.classes)
    model, optimizers = distribute(net, arguments.stock)

    examples = torch.arange(len(corpus.labels))
    held_out = (examples + 1) % HOLD_OUT_EVERY == 0
    training = examples[~held_out]
    say(f"{len(examples)} examples, {corpus.classes} classes; ranks: {dist.get_world_size()}")
    for epoch in range(1, arguments.epochs + 1):
        start = time.perf_counter()
        loss = train_epoch(model, optimizers, corpus, training[torch.randperm(len(training))])
        say(f"epoch {epoch}: done in {time.perf_counter() - start:.2f} s, loss {loss:.3f}")

    features, offsets, labels = corpus.batch(examples[held_out])
    with torch.no_grad():
        right = net(features, offsets).argmax(1) == labels
    say(f"held-out accuracy: {right.float().mean():.4f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()

"""Trains on WordNet with 32-bit and 8-bit state, and draws the held-out losses: PICTURE.svg

It fails unless the 8-bit runs end, on average, within the spread of the 32-bit ones or below it.
It needs wordnet-base, transformers and matplotlib, and this package and examples/pytorch on
PYTHONPATH.
"""

import importlib
import statistics
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import NamedTemporaryFile

import torch
from torch import Tensor, nn

import gradwire.torch as gwt

classifier, finetune, pyplot = map(
    importlib.import_module, ("classifier", "finetune", "matplotlib.pyplot")
)
SEEDS, POINTS, MODEL = range(3), 6, "distilbert/distilgpt2"
#: A model, its learning rate, its loss on a step's batch, its held-out loss, and its steps.
Job = tuple[nn.Module, float, Callable[[int], Tensor], Callable[[], Tensor], int]


def glosses() -> Iterator[tuple[str, str]]:
    """Each entry's category and definition. The licence is indented."""
    for part in ("noun", "verb", "adj", "adv"):
        for line in Path(f"/usr/share/wordnet/data.{part}").read_text("utf-8").splitlines():
            if not line.startswith(" "):
                yield line.split()[1], line.partition("| ")[2].strip()


with NamedTemporaryFile("w", encoding="utf-8") as file:
    print(*(f"__label__{label} {text}" for label, text in glosses()), sep="\n", file=file)
    file.flush()
    corpus = classifier.Corpus(Path(file.name))
with NamedTemporaryFile("w", encoding="utf-8") as file:
    print(*[text for _, text in glosses()][::10], sep="\n", file=file, flush=True)
    tokens = finetune.read_tokens(Path(file.name), MODEL, 32)


def classify(seed: int) -> Job:
    torch.manual_seed(seed)
    net, examples = classifier.Classifier(corpus.classes), torch.arange(len(corpus.labels))
    training = examples[examples % 10 > 0]
    batches = [each for _ in "12" for each in training[torch.randperm(len(training))].split(256)]

    def loss(chosen: Tensor) -> Tensor:
        features, offsets, labels = corpus.batch(chosen)
        return nn.functional.cross_entropy(net(features, offsets), labels)

    return net, 0.005, lambda step: loss(batches[step]), lambda: loss(examples[::10]), len(batches)


def fine_tune(seed: int) -> Job:
    net = finetune.Scorer(MODEL)
    is_held_out = torch.arange(len(tokens)) // 1000 % 10 == 0
    training, held_out = tokens[~is_held_out], finetune.passages(tokens[is_held_out], 0, 24, 32)

    def loss(passages: Tensor) -> Tensor:
        scores = net(passages[:, :-1]).flatten(0, 1)
        return nn.functional.cross_entropy(scores, passages[:, 1:].flatten())

    def of_step(step: int) -> Tensor:
        return loss(finetune.passages(training, 1000 * (seed + 1) + step, 4, 32))

    return net, 5e-5, of_step, lambda: loss(held_out), 60


def curve(job: Job, state_bits: int) -> dict[int, float]:
    net, rate, loss_of, held_out_loss, steps = job
    optimizer = gwt.optim.AdamW(
        net.parameters(), rate, weight_decay=0, max_grad_norm=1, state_bits=state_bits
    )
    found = {}
    for step in range(1, steps // POINTS * POINTS + 1):
        loss_of(step - 1).backward()
        optimizer.step()
        optimizer.zero_grad()
        if step % (steps // POINTS) == 0:
            with torch.no_grad():
                found[step] = held_out_loss().item()
    return found


pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "gradwire"})
figure, both = pyplot.subplots(1, 2, figsize=(8.5, 3.6), layout="constrained")
jobs = {"Text classifier, fp32, sparse table": classify, "DistilGPT-2, bf16": fine_tune}
is_within = True
for axes, (title, make) in zip(both, jobs.items(), strict=True):
    ends = {}
    for bits, style in ((32, "C0-"), (8, "C1x--")):
        curves = [curve(make(seed), bits) for seed in SEEDS]
        for seed, each in enumerate(curves):
            label = None if seed else f"{bits}-bit state, {len(SEEDS)} seeds"
            axes.plot(list(each), list(each.values()), style, label=label, linewidth=1)
        ends[bits] = [each[max(each)] for each in curves]
        print(f"{title}, {bits} bits:", *(f"{each:.4f}" for each in ends[bits]), flush=True)
    is_within &= statistics.mean(ends[8]) <= max(ends[32])
    axes.set(title=title, xlabel="step", ylabel="held-out loss")
    axes.grid(alpha=0.3)
    axes.legend()
figure.savefig(sys.argv[1], metadata={"Date": None, "Creator": None})
sys.exit(None if is_within else "the 8-bit loss is above the spread of the 32-bit one")

"""Fine-tunes a pretrained language model in bf16, with clipping and sharded optimizer state.

    gradwire run -n 2 python finetune.py TEXT FOLDER --steps 20
    gradwire run -n 3 python finetune.py TEXT FOLDER --steps 40    goes on from step 20

It needs `pip install transformers`. A batch is the same whatever the number of ranks.
"""

import argparse
import sys
from pathlib import Path

import torch
import transformers
from torch import Tensor, nn

import gradwire
import gradwire.torch as gwt


class Scorer(nn.Module):
    """Weights and gradients are bf16, but products are fp32: many CPUs are very slow in bf16."""

    def __init__(self, name: str) -> None:
        super().__init__()
        # It stays in evaluation mode: dropout would make the losses depend on the ranks.
        self.net = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16)

    def forward(self, tokens: Tensor) -> Tensor:
        wide = {name: weights.float() for name, weights in self.net.named_parameters()}
        output = torch.func.functional_call(self.net, wide, tokens, {"use_cache": False})
        scores: Tensor = output.logits
        return scores


def make_parser(doc: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=doc.splitlines()[0])
    parser.add_argument("text", type=Path, help="a UTF-8 file")
    parser.add_argument("folder", type=Path, help="the checkpoint, which is loaded if it exists")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a hub name or a folder")
    parser.add_argument("--steps", type=int, default=20, help="in all, earlier runs included")
    parser.add_argument("--batch", type=int, default=6, help="passages in a step, over all ranks")
    parser.add_argument("--length", type=int, default=32, help="tokens in a passage")
    parser.add_argument("--rate", type=float, default=1e-4)
    return parser


def read_tokens(path: Path, model: str, length: int) -> Tensor:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        sys.exit(f"cannot read the text: {error}")
    tokens = transformers.AutoTokenizer.from_pretrained(model)(text, verbose=False).input_ids
    if len(tokens) <= length:
        sys.exit(f"the text has {len(tokens)} tokens, but needs more than {length}")
    return torch.tensor(tokens)


def passages(tokens: Tensor, step: int, batch: int, length: int) -> Tensor:
    """Each has one more token, the last target. They follow from the step's number alone."""
    order = torch.Generator().manual_seed(step)
    starts = torch.randint(len(tokens) - length, (batch, 1), generator=order)
    return tokens[starts + torch.arange(length + 1)]


def main() -> None:
    options = make_parser(__doc__).parse_args()
    transformers.logging.disable_progress_bar()
    tokens = read_tokens(options.text, options.model, options.length)
    world = gradwire.default_context().world
    if options.batch < world.size:
        sys.exit(f"--batch is {options.batch}, but each of {world.size} ranks needs a passage")

    model = gwt.DistributedDataParallel(Scorer(options.model))
    optimizer = gwt.optim.AdamW(model.parameters(), options.rate, max_grad_norm=1.0, shard=True)
    done = 0
    if (options.folder / "gradwire-manifest.json").exists():
        done = gwt.load(options.folder, model, optimizer)["steps"]

    for step in range(done + 1, options.steps + 1):
        mine = passages(tokens, step, options.batch, options.length)[world.rank :: world.size]
        scores = model(mine[:, :-1]).flatten(0, 1)
        loss = nn.functional.cross_entropy(scores, mine[:, 1:].flatten())
        loss = loss * (len(mine) * world.size / options.batch)  # shares may be uneven
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        world.all_reduce(loss := loss.detach(), "mean")
        if world.rank == 0:
            print(
                f"step {step}: loss {loss:.4f}, norm {optimizer.report.grad_norm:.3f}", flush=True
            )
    gwt.save(options.folder, model, optimizer, values={"steps": max(done, options.steps)})


if __name__ == "__main__":
    main()

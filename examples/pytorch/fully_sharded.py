"""Fine-tunes a pretrained language model of which the ranks hold just one copy between them.

    gradwire run -n 4 python fully_sharded.py TEXT FOLDER --steps 10
    gradwire run -n 3 python fully_sharded.py TEXT FOLDER --steps 20    goes on from step 10

It needs `pip install transformers`. A batch is the same whatever the number of ranks.
"""

import argparse
import sys
from pathlib import Path

import huggingface_hub
import torch
import transformers
from finetune import make_parser, passages, read_tokens
from torch import nn

import gradwire
import gradwire.torch as gwt


def parse_arguments() -> argparse.Namespace:
    parser = make_parser(__doc__)
    parser.set_defaults(model="openai-community/gpt2", steps=10, batch=4)
    parser.add_argument("--replicated", action="store_true", help="to compare the memory")
    return parser.parse_args()


def load_sharded(name: str) -> nn.Module:
    """The model gets no memory before the wrapper fills it from the files, a tensor at a time."""
    folder = name
    if not Path(name).is_dir():
        folder = huggingface_hub.snapshot_download(name, allow_patterns=["model*.safetensors*"])
    config = transformers.AutoConfig.from_pretrained(name)
    with torch.device("meta"):
        net = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    # `init` is for what the files lack, such as the frequencies of rotary embeddings.
    return gwt.FullyShardedDataParallel(net, weights=folder, init=net._init_weights)


def main() -> None:
    options = parse_arguments()
    transformers.logging.disable_progress_bar()
    tokens = read_tokens(options.text, options.model, options.length)
    world = gradwire.default_context().world
    if options.batch < world.size:
        sys.exit(f"--batch is {options.batch}, but each of {world.size} ranks needs a passage")

    if options.replicated:
        net = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
        model: nn.Module = gwt.DistributedDataParallel(net)
    else:
        model = load_sharded(options.model)
    model.eval()  # dropout would make the losses depend on the ranks
    optimizer = gwt.optim.AdamW(model.parameters(), options.rate, max_grad_norm=1.0)
    done = 0
    if (options.folder / "gradwire-manifest.json").exists():
        done = gwt.load(options.folder, model, optimizer)["steps"]

    for step in range(done + 1, options.steps + 1):
        mine = passages(tokens, step, options.batch, options.length)[world.rank :: world.size]
        loss = model(mine, labels=mine, use_cache=False).loss
        loss = loss * (len(mine) * world.size / options.batch)  # shares may be uneven
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        world.all_reduce(loss := loss.detach(), "mean")
        if world.rank == 0:
            norm = optimizer.report.grad_norm
            print(f"step {step}: loss {loss:.4f}, norm {norm:.3f}", flush=True)
    gwt.save(options.folder, model, optimizer, values={"steps": max(done, options.steps)})


if __name__ == "__main__":
    main()

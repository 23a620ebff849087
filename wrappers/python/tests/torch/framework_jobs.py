"""Jobs for the frameworks, which keep global state, and a very small GPT-2 with its data."""

import itertools

import torch

from shared_jobs import job_folder, prepare_job

ON_ONE_HOST = (2, "gradwire", "gloo", "frameworks")
OVER_UCX = (2, "torchrun", "gloo", "frameworks over ucx")
_QUIET = {"HF_HUB_OFFLINE": "1", "TQDM_DISABLE": "1"}
prepare_job(ON_ONE_HOST, lambda: _QUIET)
prepare_job(OVER_UCX, lambda: {**_QUIET, "GRADWIRE_TRANSPORT": "ucx"})
WORDS = 50
_folders = itertools.count()


def new_folder():
    """The same on all ranks."""
    return job_folder() / f"run {next(_folders)}"


def at_stage(stage, **zero):
    return {"zero_optimization": {"stage": stage, **zero}}


def small_gpt2(seed=0):
    import transformers  # here, so that only its users pay for it

    torch.manual_seed(seed)
    sizes = {"n_embd": 32, "n_layer": 2, "n_head": 2, "n_positions": 16, "vocab_size": WORDS}
    steady = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0, "initializer_range": 0.2}
    tokens = {"bos_token_id": 0, "eos_token_id": 0, "pad_token_id": 0}
    return transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, **steady, **tokens))


def passages(count=32):
    """Their numbers of labels differ, so a mean of means would be wrong."""
    tokens = torch.randint(1, WORDS, (count, 12), generator=torch.Generator().manual_seed(count))
    hidden = torch.arange(12) < torch.arange(count)[:, None] % 7
    pairs = zip(tokens, tokens.masked_fill(hidden, -100), strict=True)
    return [{"input_ids": inputs, "labels": labels} for inputs, labels in pairs]


def close(actual, expected, within=2e-5):
    torch.testing.assert_close(actual, expected, rtol=within, atol=within)


def forget_accelerate():
    from accelerate.state import AcceleratorState, GradientState

    AcceleratorState._reset_state(reset_partial_state=True)
    GradientState._reset_state()

"""The fine-tuning examples, stopped and resumed on other ranks, against one process of PyTorch.

The model is a very small GPT-2, unless FINETUNE_MODEL names one, such as distilbert/distilgpt2.
"""

import json
import os
import re

import pytest
import tokenizers
import torch
import transformers

from ranks import ROOT, run_script

TEXT = ROOT / "LICENSE"
STOP, STEPS, BATCH, LENGTH = 5, 10, 7, 32


def small_model(folder):
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(unk_token="?"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    words.train([str(TEXT)], tokenizers.trainers.WordLevelTrainer(special_tokens=["?"]))
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(folder)
    torch.manual_seed(0)
    sizes = {"n_embd": 32, "n_layer": 2, "n_head": 2, "vocab_size": words.get_vocab_size()}
    transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes)).save_pretrained(folder)
    return folder


def stock_run(name, rate, dtype):
    """The loss and norm of each step, with fp32 masters whose roundings are the weights."""
    tokens = transformers.AutoTokenizer.from_pretrained(name)(TEXT.read_text()).input_ids
    net = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=dtype).float()
    masters = [weights.detach().clone() for weights in net.parameters()]
    optimizer = torch.optim.AdamW(masters, rate)
    for step in range(1, STEPS + 1):
        order = torch.Generator().manual_seed(step)
        starts = torch.randint(len(tokens) - LENGTH, (BATCH,), generator=order)
        batch = torch.tensor([tokens[start : start + LENGTH + 1] for start in starts])
        loss = net(batch, labels=batch).loss
        for master, gradient in zip(
            masters, torch.autograd.grad(loss, [*net.parameters()]), strict=True
        ):
            master.grad = gradient
        norm = torch.nn.utils.clip_grad_norm_(masters, 1.0)
        optimizer.step()
        for weights, master in zip(net.parameters(), masters, strict=True):
            weights.data.copy_(master.to(dtype))
        yield loss.item(), norm.item()


@pytest.mark.parametrize(
    ("example", "first_ranks", "dtype"),
    [("finetune.py", 2, torch.bfloat16), ("fully_sharded.py", 4, torch.float32)],
)
def test_the_loss_follows_stock_pytorch_across_a_change_of_ranks(
    tmp_path, example, first_ranks, dtype
):
    name = os.environ.get("FINETUNE_MODEL")
    name, rate = (name, 1e-4) if name else (small_model(tmp_path / "model"), 1e-2)
    command = [ROOT / "examples/pytorch" / example, TEXT, tmp_path / "run", f"--model={name}"]
    command += [f"--rate={rate}", f"--batch={BATCH}", f"--length={LENGTH}"]
    output = "".join(
        run_script(ranks, *command, f"--steps={steps}", timeout=600).stdout
        for ranks, steps in [(first_ranks, STOP), (3, STEPS)]
    )
    found = re.findall(r"step (\d+): loss ([\d.]+), norm ([\d.]+)", output)
    assert [int(step) for step, *_ in found] == list(range(1, STEPS + 1))
    for (step, loss, norm), expected in zip(found, stock_run(name, rate, dtype), strict=True):
        print(f"step {step}: loss {loss}, norm {norm}; stock {expected[0]:.4f}, {expected[1]:.3f}")
        assert float(loss) == pytest.approx(expected[0], rel=2e-3)
        assert float(norm) == pytest.approx(expected[1], rel=2e-2)
    assert float(found[-1][1]) < float(found[0][1]) - 0.2


def test_trainer_follows_the_stock_one_across_a_change_of_ranks(tmp_path):
    name = os.environ.get("FINETUNE_MODEL")
    name, rate = (name, 1e-4) if name else (small_model(tmp_path / "model"), 1e-3)
    steady = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0}
    net = transformers.AutoModelForCausalLM.from_pretrained(name, **steady)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    for each in net, tokenizer:
        each.save_pretrained(tmp_path / "steady")
    command = [ROOT / "examples/pytorch/trainer.py", TEXT, tmp_path / "run", f"--rate={rate}"]
    for ranks, steps in (2, STOP), (3, STEPS):
        run_script(ranks, *command, f"--model={tmp_path}/steady", f"--steps={steps}", timeout=600)

    passages = torch.tensor(tokenizer(TEXT.read_text()).input_ids).unfold(0, LENGTH, LENGTH)
    options = {"per_device_train_batch_size": 6, "max_steps": STEPS, "logging_steps": 1}
    options |= {"learning_rate": rate, "lr_scheduler_type": "constant", "use_cpu": True}
    data = [{"input_ids": each, "labels": each} for each in passages[len(passages) % 6 :]]
    args = transformers.TrainingArguments(tmp_path / "stock", save_strategy="no", **options)
    (stock := transformers.Trainer(net, args, train_dataset=data)).train()
    state = json.loads((tmp_path / f"run/checkpoint-{STEPS}/trainer_state.json").read_text())
    for found, expected in zip(state["log_history"], stock.state.log_history[:STEPS], strict=True):
        print(f"loss {found['loss']:.6f}; stock {expected['loss']:.6f}")
        for key in "step", "loss", "grad_norm":
            assert found[key] == pytest.approx(expected[key], rel=1e-3)
    trained = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "run")
    scores = [each(passages[:2]).logits.log_softmax(-1) for each in (trained, net)]
    torch.testing.assert_close(*scores, rtol=0, atol=1e-2)

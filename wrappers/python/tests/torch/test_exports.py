"""Exports open in Transformers, and the files of Transformers and safetensors open here."""

import pytest
import torch
import torch.distributed as dist
from safetensors.torch import load_file, save_file
from torch import nn

import gradwire
import gradwire.torch as gwt
from framework_jobs import ON_ONE_HOST, OVER_UCX, close, new_folder, passages, small_gpt2
from ranks import run_command
from shared_jobs import RANK, exactly, on_ranks

TOKENS = torch.stack([each["input_ids"] for each in passages(4)])


def step(model, optimizer):
    model(input_ids=TOKENS, labels=TOKENS).loss.backward()
    optimizer.step()
    optimizer.zero_grad()


@on_ranks(ON_ONE_HOST, OVER_UCX)
def test_a_fully_sharded_gpt2_opens_in_from_pretrained():
    folder, net = new_folder(), small_gpt2()
    model = gwt.FullyShardedDataParallel(net)
    step(model, optimizer := gwt.optim.AdamW(model.parameters(), lr=0.01))
    gwt.save(folder, model, optimizer, values={"epoch": 1})
    with torch.no_grad():
        logits = model(input_ids=TOKENS).logits
    # What Transformers itself writes, and so under which of a tied tensor's keys.
    small_gpt2().save_pretrained(stock := folder / "stock")
    dist.barrier()  # only rank 0 writes
    for split in ([], ["--max-file-size", "32K"]):
        net.config.save_pretrained(out := folder / f"export {RANK} {len(split)}")
        run_command(["gradwire", "checkpoint", "export", folder, out, *split])
        files = list(out.glob("*.safetensors"))
        assert (len(files) > 1) == bool(split)
        keys = [key for each in files for key in load_file(each)]
        assert sorted(keys) == sorted(load_file(stock / "model.safetensors"))
        loaded, report = type(small_gpt2()).from_pretrained(out, output_loading_info=True)
        assert not any(report.values())
        close(loaded(input_ids=TOKENS).logits, logits)


@on_ranks(ON_ONE_HOST, OVER_UCX)
def test_a_fully_sharded_gpt2_loads_what_save_pretrained_wrote():
    folder, saved = new_folder(), small_gpt2(seed=1)
    saved.save_pretrained(folder, max_shard_size="32KB")
    dist.barrier()
    model = gwt.FullyShardedDataParallel(small_gpt2())
    gwt.load(folder, model)
    with torch.no_grad():
        close(model(input_ids=TOKENS).logits, saved(input_ids=TOKENS).logits)


@on_ranks(ON_ONE_HOST, OVER_UCX)
def test_a_sharded_table_is_exported_in_the_order_of_its_rows():
    folder, net = new_folder(), nn.Sequential(nn.Embedding(1001, 6, sparse=True), nn.Linear(6, 1))
    expected = {key: each.bfloat16() for key, each in net.state_dict().items()}
    gwt.save(folder, gwt.FullyShardedDataParallel(net))
    gradwire.CheckpointReader(folder).export(out := folder / str(RANK), dtype="bfloat16")
    torch.testing.assert_close(load_file(out / "model.safetensors"), expected, rtol=0, atol=0)


def test_every_type_that_safetensors_writes_loads_or_is_refused_by_name(tmp_path):
    names = "float64 float32 float16 bfloat16 int8 int16 int32 int64 uint8 uint16 bool".split()
    saved = {name: (torch.rand(3, 5) * 100).to(getattr(torch, name)) for name in names}
    saved |= {"scalar": torch.tensor(2.5), "empty": torch.zeros(0, 2), "long": torch.rand(300001)}
    foreign = {"eight bits": torch.ones(3).to(torch.float8_e4m3fn)}
    save_file(saved | foreign, tmp_path / "any.safetensors", {"note": "é"})
    reader, checkpoint = gradwire.CheckpointReader(tmp_path), gradwire.Checkpoint()
    assert (set(reader.tensors), reader.values) == (set(saved), {"note": "é"})
    reader.verify()
    loaded = {key: torch.zeros_like(each) for key, each in saved.items()}
    for key, each in loaded.items():
        checkpoint.add_tensor(key, each)
    checkpoint.read(reader)
    for key, each in loaded.items():
        exactly(each, saved[key])
    checkpoint.add_tensor("eight bits", torch.zeros(3))
    with pytest.raises(gradwire.UnsupportedError, match='"eight bits" as F8_E4M3'):
        checkpoint.load(tmp_path / "any.safetensors")

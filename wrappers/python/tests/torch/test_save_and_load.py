"""gwt.save and gwt.load."""

import pytest
import torch
import torch.distributed as dist
from safetensors.torch import load_file
from torch import nn

import gradwire
import gradwire.torch as gwt
from shared_jobs import RANK, THREE, TWO, exactly, job_folder, on_ranks


class Counted(nn.Linear):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return super().forward(x) / self.calls

    def get_extra_state(self):
        return {"calls": self.calls}

    def set_extra_state(self, state):
        self.calls = state["calls"]


class Run:
    """A model with a table, buffers and extra state, two optimizers and a schedule."""

    def __init__(self, seed, dtype=torch.float32, *, wrap=True, shard=False, group=None):
        torch.manual_seed(seed)
        layers = [nn.EmbeddingBag(40, 70, sparse=True), nn.BatchNorm1d(70), Counted(70, 3)]
        net = nn.Sequential(*layers).to(dtype)
        self.model = gwt.DistributedDataParallel(net, process_group=group) if wrap else net
        self.optimizers = [
            gwt.optim.AdamW(net[1:].parameters(), 0.01 * (1 + seed), shard=shard),
            gwt.optim.RowwiseAdagrad(net[0].parameters(), shard=shard),
        ]
        self.schedule = torch.optim.lr_scheduler.MultiStepLR(self.optimizers[0], [2, 4])

    def train(self, steps):
        for step in steps:
            random = torch.Generator().manual_seed(10 * step + RANK)
            self.model.zero_grad()
            self.model(torch.randint(40, (4, 3), generator=random)).square().sum().backward()
            for optimizer in self.optimizers:
                optimizer.step()
            self.schedule.step()
        return self

    def save(self, folder):
        values = {"schedule": self.schedule.state_dict(), "note": 'a "b"\0\n'}
        gwt.save(folder, self.model, *self.optimizers, values=values)

    def load(self, folder):
        values = gwt.load(folder, self.model, *self.optimizers)
        assert values["note"] == 'a "b"\0\n'
        self.schedule.load_state_dict(values["schedule"])
        return self

    def equals(self, other):
        for mine, theirs in zip(self.model.parameters(), other.model.parameters(), strict=True):
            exactly(mine, theirs)
        for mine, theirs in zip(self.model.buffers(), other.model.buffers(), strict=True):
            exactly(mine, theirs)


@on_ranks()
def test_resuming_gives_the_same_bits_with_or_without_sharding():
    folder = job_folder() / "resume"
    for dtype, saver, loader in (
        (torch.float32, False, True),
        (torch.bfloat16, True, False),
        (torch.bfloat16, True, True),
    ):
        run = Run(0, dtype, shard=saver).train(range(3))
        run.save(folder)
        resumed = Run(1, dtype, shard=loader).train(range(1)).load(folder)
        resumed.train(range(3, 6)).equals(run.train(range(3, 6)))


@on_ranks(THREE)
def test_other_numbers_of_ranks_load_the_same_state():
    folder = job_folder() / "reshard"
    Run(0, shard=True).train(range(3)).save(folder)
    whole = Run(0).train(range(3))
    group = [dist.new_group([0, 1]), dist.new_group([2])][RANK // 2]
    whole.save(job_folder() / "whole")
    sharded = Run(1, shard=True, group=group).load(folder).train([3])
    sharded.equals(Run(2, group=group).load(job_folder() / "whole").train([3]))


@on_ranks(TWO)
def test_a_rank_that_cannot_save_fails_all_ranks():
    run, folder = Run(0), job_folder() / "refused"
    with pytest.raises(gradwire.Error, match=("values must be", "rank 0")[RANK]):
        gwt.save(folder, run.model, values={"odd": (run, 1)[RANK]})
    with pytest.raises(gradwire.MismatchError):
        gwt.save(folder, run.model, values={"rank": RANK})


def test_one_process_resumes_and_safetensors_reads_the_weights(tmp_path):
    run = Run(0, wrap=False).train(range(3))
    run.save(tmp_path)
    files = [load_file(path) for path in tmp_path.rglob("*.safetensors")]
    exactly(next(file["2.weight"] for file in files), run.model[2].weight)
    Run(1).load(tmp_path).train(range(3, 6)).equals(run.train(range(3, 6)))


def test_the_weights_alone_can_be_loaded(tmp_path):
    run, reader = Run(0).train(range(2)), Run(1, wrap=False)
    run.save(tmp_path)
    gwt.load(tmp_path, reader.model)
    reader.equals(run)


def test_a_mismatched_checkpoint_changes_nothing(tmp_path):
    other = Run(0).train(range(1))
    other.optimizers.reverse()
    other.save(tmp_path)
    run = Run(1).train(range(2))
    with pytest.raises(gradwire.MismatchError):
        run.load(tmp_path)
    run.train([2]).equals(Run(1).train(range(3)))


def test_what_would_be_left_out_is_refused(tmp_path):
    net = nn.Linear(1, 1)
    with pytest.raises(gradwire.ArgumentError, match="state_dict"):
        gwt.save(tmp_path, net, torch.optim.SGD(net.parameters()))
    with pytest.raises(gradwire.ArgumentError, match='"stray"'):
        gwt.save(tmp_path, net, gwt.optim.SGD([("stray", nn.Parameter(torch.ones(1)))]))

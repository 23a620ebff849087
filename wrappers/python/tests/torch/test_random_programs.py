"""Random programs on real ranks end as one stock process does, or are refused where they must be.

GRADWIRE_TEST_PROGRAMS=FIRST:COUNT runs other seeds, or more.
"""

import contextlib
import os
from collections import Counter

import pytest
import torch
import torch.distributed as dist

import gradwire
import gradwire.torch as gwt
from random_programs import STEPS, Program, Reference, change_model, groups_of, loss_of, make_model
from ranks import run_ranks

FIRST, COUNT = map(int, os.environ.get("GRADWIRE_TEST_PROGRAMS", "0:150").split(":"))
#: Of the largest change in a parameter. Added to it is a last place of the largest weight.
TOLERANCES = {torch.float64: 1e-6, torch.float32: 1e-4, torch.float16: 0.02, torch.bfloat16: 0.1}


class Job:
    """The program as its user would write it, from step `first` on."""

    def __init__(self, program, group, first, *, shard):
        self.program, self.shard = program, shard
        self.grid = grid = gwt.Grid(2 if program.schedule else 1, process_group=group)
        self.net = net = make_model(program, program.seed + 1000 * (grid.replica + first))
        own, table = net[grid.place] if program.schedule else net, net[0][0].weight
        groups = groups_of(program, own.parameters(), table)
        for step in range(first):
            groups += self._change(own, step)
        if program.schedule:
            options = {"schedule": program.schedule, "microbatches": 2, "grid": grid}
            tied = {"table": table} if program.table == "tied" else None
            self.model = gwt.Pipeline(own, loss_fn=loss_of, tied=tied, **options)
        else:
            self.model = gwt.DistributedDataParallel(own, process_group=group, bucket_cap_mb=1e-4)
        self.optimizers = []
        for each in groups:
            self._add(*each)

    def _change(self, own, step):
        habit = self.program.habits.get(step)
        new = change_model(self.net, habit, step, noise=self.grid.replica)
        return [(*self.program.rule, [each]) for each in own.parameters() if each is new]

    def _add(self, rule, options, parameters):
        program, group = self.program, {"params": parameters, "rule": rule, "lr": 0.2, **options}
        if program.optimizer == "torch":
            self.optimizers.append(getattr(torch.optim, rule)(parameters, lr=0.2, **options))
        elif self.optimizers:
            self.optimizers[0].add_param_group(group)
        else:
            whole = {
                "max_grad_norm": program.clip,
                "loss_scale": program.scale,
                "shard": self.shard,
            }
            self.optimizers.append(gwt.optim.Lion([group], **whole))

    def refusal(self, habit):
        """What the error must say, if there must be one."""
        if habit in ("own_rate", "own_weights") and self.grid.replicas > 1:
            return {"own_rate": "lr of group|learning_rate", "own_weights": '" differs'}[habit]
        if habit == "torch_clip" and (self.shard or self.program.schedule):
            return "max_grad_norm"
        return None

    def step(self, step, habit):
        is_first = self.grid.replica == 0
        for each in self._change(self.model, step):
            self._add(*each)
        if habit == "rate" or (habit == "own_rate" and is_first):
            for group in (group for each in self.optimizers for group in each.param_groups):
                group["lr"] /= 2
        for weights in self.model.parameters():
            if habit == "shrink" or (habit == "own_weights" and is_first):
                weights.detach().mul_(0.5)
            elif habit == "swap_data":
                weights.data = weights.data.clone()
        self.model.zero_grad(set_to_none=habit != "keep_zeros")
        self._backward(step, habit)
        if habit == "torch_clip":
            self._clip()
        for each in self.optimizers if habit != "no_step" else ():
            each.step()

    def _backward(self, step, habit):
        passes, grid = self.program.passes, self.grid
        scale = getattr(self.optimizers[0], "scale", lambda loss: loss)
        own = (each.chunk(grid.replicas)[grid.replica] for each in self.program.batch(step))
        pieces = list(zip(*(each.chunk(passes) for each in own), strict=True))
        if habit == "evaluate":
            with torch.no_grad():
                self.model(pieces[0][0])
        for number, (words, targets) in enumerate(pieces):
            share = len(words) / sum(len(each) for each, _ in pieces)
            if self.program.schedule:
                self.model.step(words, targets, scale=lambda loss, by=share: scale(loss * by))
                continue
            is_last = number == len(pieces) - 1
            is_local = habit == "last_unsynced" if is_last else step % 2
            with self.model.no_sync() if is_local else contextlib.nullcontext():
                scale(loss_of(self.model(words), targets) * share).backward()

    def _clip(self):
        """Torch cannot take the norm of a sparse gradient."""
        gradients = [each.grad for each in self.model.parameters() if each.grad is not None]
        limit = 0.1 * float(getattr(self.optimizers[0], "scale", lambda one: one)(torch.ones(())))
        if self.program.table != "sparse" or self.refusal("torch_clip"):
            dense = [
                w for w in self.model.parameters() if w.grad is not None and not w.grad.is_sparse
            ]
            torch.nn.utils.clip_grad_norm_(dense, limit)
            return
        norm = sum(each.to_dense().double().square().sum() for each in gradients).sqrt()
        for each in gradients:
            each.mul_(min(1, limit / (norm.item() + 1e-5 * limit)))

    def train(self, steps):
        """Returns False if it was refused."""
        for step in steps:
            habit = self.program.habits.get(step)
            if cause := self.refusal(habit):
                with pytest.raises(gradwire.Error, match=cause):
                    self.step(step, habit)
                return False
            self.step(step, habit)
        return True

    def check(self):
        program, own = self.program, set(self.model.parameters())
        expected = dict(Reference(program).run().named_parameters(remove_duplicate=False))
        start = dict(make_model(program, program.seed).named_parameters(remove_duplicate=False))
        changes = (expected[name].double() - each.double() for name, each in start.items())
        within = TOLERANCES[program.dtype] * max(each.abs().max().item() for each in changes)
        for name, weights in self.net.named_parameters(remove_duplicate=False):
            if weights in own:
                rounding = 2 * torch.finfo(program.dtype).eps * expected[name].abs().max().item()
                close = {
                    "rtol": 0,
                    "atol": within + rounding,
                    "msg": lambda text, n=name: f"{n}: {text}",
                }
                torch.testing.assert_close(weights, expected[name], **close)


def run_program(program, groups, folder):
    pause, ranks = program.resume or (STEPS, None)
    shard, went_on = program.optimizer == "sharded", torch.ones((), dtype=torch.int64)
    if dist.get_rank() < program.ranks:
        job = Job(program, groups[program.ranks], 0, shard=shard)
        went_on.fill_(job.train(range(pause)))
        if went_on and program.resume:
            gwt.save(folder, job.model, *job.optimizers)
    dist.broadcast(went_on, 0)
    if went_on and dist.get_rank() < (ranks or program.ranks):
        if program.resume:
            job = Job(program, groups[ranks], pause, shard=shard != program.seed % 2)
            gwt.load(folder, job.model, *job.optimizers)
        if went_on := job.train(range(pause, STEPS)):
            job.check()
    return "matched" if went_on else "refused"


def run_programs(seeds, folder):
    dist.init_process_group("gloo")
    groups, outcomes = {size: dist.new_group(range(size)) for size in range(1, 5)}, Counter()
    for seed in seeds:
        program = Program.draw(seed)
        try:
            outcomes[run_program(program, groups, folder)] += 1
        except BaseException as error:
            raise AssertionError(program) from error
        dist.barrier()
    dist.destroy_process_group()
    return outcomes


def test_random_programs_match_one_stock_process_or_are_refused(tmp_path):
    options = {"env": {"GLOO_SOCKET_IFNAME": "lo"}, "timeout": 120 + 3 * COUNT}
    outcomes, *_ = run_ranks(4, run_programs, range(FIRST, FIRST + COUNT), tmp_path, **options)
    print(dict(outcomes))
    assert outcomes["matched"] > COUNT // 2

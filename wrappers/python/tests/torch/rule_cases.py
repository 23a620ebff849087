"""8-bit state and Muon under each wrapper, beside one process, for any place and layout."""

import copy
import functools

import torch
from torch import nn

import gradwire.torch as gwt
from gathering_cases import new_folder
from gradwire import default_context
from gradwire.torch._agreement import gather_values
from sharded_models import FSDP
from shared_jobs import RANK, RANKS

identical = functools.partial(torch.testing.assert_close, rtol=0, atol=0)


def orthogonalised(matrix, steps=5, coefficients=(3.4445, -4.775, 2.0315)):
    """By its singular values, in float64."""
    left, values, right = torch.linalg.svd(matrix.double(), full_matrices=False)
    values = values / values.norm(dim=-1, keepdim=True).clamp(min=1e-7)
    for _ in range(steps):
        values = sum(each * values ** (2 * at + 1) for at, each in enumerate(coefficients))
    return left * values[..., None, :] @ right


class PlainMuon(torch.optim.Optimizer):
    def __init__(self, params, lr, weight_decay=0.1, nesterov=True):
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay, "nesterov": nesterov})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for each in (each for each in group["params"] if each.grad is not None):
                buffer = self.state[each].setdefault("momentum_buffer", torch.zeros_like(each))
                buffer.lerp_(each.grad, 0.05)
                update = each.grad.lerp(buffer, 0.95) if group["nesterov"] else buffer
                matrix = update.flatten(1) if each.dim() > 3 else update
                size = max(1, matrix.shape[-2] / matrix.shape[-1]) ** 0.5
                each *= 1 - group["lr"] * group["weight_decay"]
                each -= group["lr"] * size * orthogonalised(matrix).reshape(each.shape)


class Mixed(nn.Module):
    """Each matrix is larger than a shard's granule, so ranks hold parts of it."""

    def __init__(self):
        super().__init__()
        self.filters, self.tall = nn.Conv2d(12, 16, 3), nn.Linear(16, 150)
        self.experts = nn.Parameter(torch.randn(5, 10, 150) / 10)
        self.unused = nn.Linear(70, 70)

    def forward(self, x):
        hidden = self.tall(self.filters(x).flatten(1).tanh()).tanh()
        return (self.experts @ hidden.T).sin().square().mean()


def images(seed, rank=RANK):
    generator = torch.Generator().manual_seed(100 * seed + rank)
    return torch.randn(40, 12, 3, 3, generator=generator)


def wrappings(device):
    """Each is a wrapper, and what its optimizer takes."""

    def replicated(net):
        return gwt.DistributedDataParallel(net.to(device))

    found = [(replicated, {}), (replicated, {"shard": True})]
    found += [(lambda net: FSDP(net, device=device), {})]
    found += [(lambda net: FSDP(net, device=device, shard_weights=False), {})]
    found += [(lambda net: FSDP(net, device=device, shard_ranks=2 if RANKS == 4 else 1), {})]
    if device.type == "cuda":
        found += [(replicated, {"offload": True}), (found[2][0], {"offload": True})]
    return found


def weights_of(model):
    """On every rank: the same bits on all, or else a failure."""
    with getattr(model, "gathered_weights", torch.no_grad)():
        own = {key: each.cpu().clone() for key, each in model.module.state_dict().items()}
    identical(gather_values(default_context().world, own), [own] * RANKS)
    return own


def halves(net):
    matrices = [each for each in net.parameters() if each.dim() > 1]
    return matrices, [each for each in net.parameters() if each.dim() == 1]


def muon_follows_one_process(device, within=2e-5):
    """Each run takes a step from the last one's checkpoint. Its clip covers both rules."""
    torch.manual_seed(0)
    reference, folder = Mixed(), new_folder()
    matrices, vectors = halves(reference)
    plain = PlainMuon(matrices, 0.05), torch.optim.AdamW(vectors, 0.01, eps=1e-4)
    for at, (wrap, options) in enumerate(wrappings(device)):
        model = wrap(Mixed() if at else copy.deepcopy(reference))
        matrices, vectors = halves(model)
        groups = [
            {"params": matrices},
            {"params": vectors, "rule": "AdamW", "lr": 0.01, "eps": 1e-4},
        ]
        optimizer = gwt.optim.Muon(groups, 0.05, max_grad_norm=0.01, loss_scale=8, **options)
        if at:
            gwt.load(folder, model, optimizer)
        optimizer.scale(model(images(0).to(device)) * (torch.inf if RANK == 1 else 1)).backward()
        optimizer.step()
        assert optimizer.report.skipped
        optimizer.zero_grad()
        for seed in (2 * at, 2 * at + 1):
            optimizer.scale(model(images(seed).to(device))).backward()
            (sum(reference(images(seed, rank)) for rank in range(RANKS)) / RANKS).backward()
        optimizer.step()
        assert nn.utils.clip_grad_norm_(reference.parameters(), 0.01) > 0.02
        for each in plain:
            each.step()
            each.zero_grad()
        torch.testing.assert_close(weights_of(model), reference.state_dict(), rtol=0, atol=within)
        gwt.save(folder, model, optimizer)


class Fed(nn.Module):
    """Its gradients are given: small whole numbers, whose sums are exact in any order."""

    def __init__(self, dtype):
        super().__init__()
        self.table = nn.Embedding(301, 19, sparse=True, dtype=dtype)
        self.layer = nn.Linear(101, 71, dtype=dtype)

    def forward(self, seed):
        generator, device = torch.Generator().manual_seed(seed), self.layer.bias.device
        ids = torch.randperm(301, generator=generator)[:90].to(device)
        terms = self.table(ids), self.layer.weight, self.layer.bias
        given = (torch.randint(-9, 9, each.shape, generator=generator) for each in terms)
        return sum((a * b.to(device)).sum().float() for a, b in zip(terms, given, strict=True))


def train(model, optimizer, seeds):
    for seed in seeds:
        model(seed).backward()
        optimizer.step()
        optimizer.zero_grad()


def eight_bits_do_not_depend_on_the_layout(device):
    """Each run takes steps from the last one's checkpoint, beside one process on the host."""
    torch.manual_seed(0)
    alone, folder = Fed(torch.bfloat16), new_folder()
    options = {"lr": 0.01, "max_grad_norm": 100, "state_bits": 8}
    its_own = gwt.optim.AdamW(alone.parameters(), **options)
    for at, (wrap, more) in enumerate(wrappings(device)):
        model = wrap(Fed(torch.bfloat16) if at else copy.deepcopy(alone))
        optimizer = gwt.optim.AdamW(model.parameters(), **options, **more)
        if at:
            gwt.load(folder, model, optimizer)
        for pair in ((model, optimizer), (alone, its_own)):
            train(*pair, range(3 * at, 3 * at + 3))
        identical(weights_of(model), alone.state_dict())
        gwt.save(folder, model, optimizer)


def checkpoints_convert(device):
    """8 bits to 32 loses nothing, so going back gives the same steps."""
    torch.manual_seed(0)
    alone, folder = Fed(torch.float16), new_folder()
    its_own = gwt.optim.Lion(alone.parameters(), 1e-3, state_bits=8)
    for at, (wrap, more) in enumerate(wrappings(device)):
        model = wrap(Fed(torch.float16) if at else copy.deepcopy(alone))
        optimizer = gwt.optim.Lion(model.parameters(), 1e-3, state_bits=32 if at % 2 else 8, **more)
        if at:
            gwt.load(folder, model, optimizer)
        for pair in () if at % 2 else ((model, optimizer), (alone, its_own)):
            train(*pair, range(3 * at, 3 * at + 3))
        assert optimizer.param_groups[0].get("state_bits", 32) == (32 if at % 2 else 8)
        identical(weights_of(model), alone.state_dict())
        gwt.save(folder, model, optimizer)

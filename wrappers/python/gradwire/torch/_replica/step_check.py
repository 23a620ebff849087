"""Before an optimizer's step changes anything: are the replicas equal, and will they stay so?"""

from __future__ import annotations

import ctypes
import weakref
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence

import torch

from ...errors import MismatchError, UnsupportedError
from .._agreement import digest_of, first_difference, gather_values
from .._compat import in_backward, version_of
from .._devices import first_gpu, stream_on
from .._tensors import broadcast_tensors, from_torch
from .barrier import Call, Outcome
from .binding import Binding
from .capture import refuse_step_in_backward
from .param_info import ParamInfo, info_of
from .replica import Replica

#: Samples leave out a GPU's memory, which is read in one step of this many.
_WHOLE_EVERY = 512
#: Other processors or numbers of threads round torch's own arithmetic otherwise, by about this.
_ROUNDING = 1e-5
_OWN = "list it in the model's _ddp_params_and_buffers_to_ignore if it is each rank's own"


class WeightsDifferError(MismatchError):
    """As opposed to gradients or settings."""


def key_of(members: Iterable[ParamInfo], *, is_ours: bool) -> int:
    """What all ranks call an optimizer of these parameters. It is odd for one of Gradwire's."""
    return 2 * digest_of(sorted(info.name for info in members if not info.local)) + is_ours


class StepCheck:
    """For one optimizer's parameters in one replica.

    A gradient that is partial is averaged. Then ranks compare checksums of a sample of the weights
    and gradients, and of all of any that the user may have changed.

    `whole` binds those with whole gradients. Of `sliced`, only the weights are compared.
    """

    def __init__(
        self,
        replica: Replica,
        members: Iterable[ParamInfo],
        whole: Binding,
        sliced: Binding | None = None,
        *,
        is_ours: bool = False,
    ) -> None:
        self._replica = weakref.ref(replica)
        self.members, self._whole, self._sliced = set(members), whole, sliced
        self.key = key_of(self.members, is_ours=is_ours)
        self._entries = whole.entries + (sliced.entries if sliced else [])
        self._indices = [*whole.indices, *(sliced.indices if sliced else ())]
        self._weights = [entry.weights for entry in self._entries]
        self._infos = list(map(info_of, self._weights))
        self._gpu = first_gpu(self._weights)
        self._frozen = [info.weights for info in self.members if not info.trains]
        self._sums = [info.float32_sum for info in self.members if info.float32_sum]
        self._versions: list[int] = []
        views = [info.view if info else None for info in self._infos[: len(whole.entries)]]
        addresses = [0 if view is None else view.data_ptr() for view in views]
        self._in_buckets = (ctypes.c_void_p * len(views))(*addresses)

    @property
    def replica(self) -> Replica:
        replica = self._replica()
        assert replica is not None
        return replica

    def begin(self, optimizer: torch.optim.Optimizer, *, is_ours: bool) -> None:
        """What must come before the binding. It may change the replica, and then outdates this."""
        replica = self.replica
        if in_backward():
            raise refuse_step_in_backward(min(info.name for info in self.members))
        if replica.stages is not None:
            replica.stages.before_step(optimizer, self.members, is_ours=is_ours)
        replica.require_usable()
        for weights in self._frozen:
            if weights.requires_grad or weights.grad is not None:
                replica.scan()
                break
        replica.assign_buckets()
        replica.max_norm_tables.share_rows()

    def run(
        self,
        failure: Exception | None = None,
        settings: Callable[[], Mapping[str, object]] | None = None,
    ) -> Outcome:
        """Collective. A `failure` is raised on all ranks. Their `settings()` must be equal too."""
        replica = self.replica
        barrier, capture = replica.barrier, replica.capture
        if capture.paused and replica.group.size > 1 and capture.partial_among(self.members)[0]:
            failure = UnsupportedError(
                "optimizer.step() inside no_sync() would let the replicas drift apart: step after "
                "it. For local SGD, use torch's DistributedDataParallel on the gradwire backend"
            )
        if failure is not None or replica.group.size == 1:
            return barrier.enter(Call.STEP, key=self.key, failure=failure)
        count = replica.steps.get(self.key, 0)
        while True:
            partial, edited = capture.partial_among(self.members)
            in_full = self._needing_full_check(count, partial if edited else [])
            digest = zlib.crc32(
                self._checksums(1 + count), digest_of(settings()) if settings else 0
            )
            flags = bool(partial), edited, bool(in_full)
            outcome = barrier.enter(Call.STEP, key=self.key, digest=digest, flags=flags)
            if not averages_first(outcome):
                break
            capture.finish()
            self._whole.bind_gradients()
        if outcome.some_joined:  # join() ends by making all ranks equal
            return outcome
        if outcome.digests_differ and settings:
            self._compare_settings(settings())
        if outcome.digests_differ or outcome.flags[2]:
            self._compare(range(len(self._entries)) if outcome.digests_differ else in_full)
        capture.mark_replicated(partial)
        replica.steps[self.key] = count + 1
        return outcome

    def end(self) -> None:
        """After the step."""
        for each in self._sums:
            each.reset()
        if self.replica.group.size > 1:
            self._versions = list(map(version_of, self._weights))
            for binding in filter(None, (self._whole, self._sliced)):
                binding.moved = False

    def _checksums(self, sample: int) -> bytes:
        checksums = self.replica.listed.parameters.checksums
        sums = checksums(self._whole.indices, gradients=True, sample=sample)
        return bytes(
            sums + checksums(self._sliced.indices, sample=sample) if self._sliced else sums
        )

    def _needing_full_check(self, count: int, edited: Sequence[ParamInfo]) -> Sequence[int]:
        """The positions of what a sample is not enough for."""
        whole, infos = self._whole, self._infos
        moved = whole.moved or (self._sliced and self._sliced.moved)
        is_due = self._gpu is not None and count % _WHOLE_EVERY == 0
        if is_due or moved or len(self._versions) != len(infos):
            return range(len(infos))
        found = [at for at, info in enumerate(infos) if info in edited] if edited else []
        if (versions := list(map(version_of, self._weights))) != self._versions:
            changed = (at for at, each in enumerate(versions) if each != self._versions[at])
            found += [at for at in changed if (s := infos[at]) is None or s.rows_read is None]
        if bytes(whole.addresses) != bytes(self._in_buckets):
            pairs = enumerate(zip(whole.addresses, self._in_buckets, strict=True))
            found += [at for at, (address, bucket) in pairs if address and address != bucket]
        for at in whole.tables:
            gradient, info = self._weights[at].grad, infos[at]
            if gradient is not None and (info is None or info.average != id(gradient)):
                found.append(at)
        return [at for at in found if not self._entries[at].local]

    def _compare_settings(self, settings: Mapping[str, object]) -> None:
        group = self.replica.group
        everyone = gather_values(group, dict(settings))
        if difference := first_difference(everyone):
            key, rank = difference
            raise MismatchError(
                f"ranks disagree on the optimizer: {key} is {everyone[0].get(key)} on rank "
                f"{group.job_rank(0)}, but {everyone[rank].get(key)} on rank {group.job_rank(rank)}"
            )

    def _compare(self, positions: Sequence[int]) -> None:
        """Reads all of what any rank doubts."""
        group, checksums = self.replica.group, self.replica.listed.parameters.checksums
        chosen = torch.zeros(len(self._entries), dtype=torch.uint8, device="cpu")
        chosen[list(positions)] = 1
        group.all_reduce(from_torch(chosen), "max")
        asked = chosen.nonzero().view(-1).tolist()
        whole = [at for at in asked if at < len(self._whole.entries)]
        sliced, stream = asked[len(whole) :], stream_on(self._gpu)
        sums = checksums([self._indices[at] for at in whole], gradients=True, stream=stream)
        sums += checksums([self._indices[at] for at in sliced], stream=stream)
        if not sums:
            return
        own = torch.frombuffer(sums, dtype=torch.int64)
        extremes = torch.stack([own, ~own])
        group.all_reduce(from_torch(extremes), "max")
        differing = (extremes[0] != ~extremes[1]).nonzero().view(-1).tolist()
        owners = [*whole, *whole, *sliced]
        found = [(owners[n], len(whole) <= n < 2 * len(whole)) for n in differing]
        for at, is_gradient, tensor, first in [self._nearly_equal(*each) for each in found]:
            tensor.data.copy_(first)
            if not is_gradient:
                self.replica.listed.target(self._indices[at]).data.copy_(first)
        if found:
            self._whole.bind_gradients()

    def _nearly_equal(
        self, at: int, is_gradient: bool
    ) -> tuple[int, bool, torch.Tensor, torch.Tensor]:
        """Raises unless the copies differ only by rounding. Gives this rank's and rank 0's."""
        group, entry = self.replica.group, self._entries[at]
        tensor = entry.weights.grad if is_gradient else entry.weights
        comparable = gather_values(group, tensor is not None and tensor.layout == torch.strided)
        close = [each == comparable[0] and each for each in comparable]
        if all(comparable):
            assert tensor is not None
            own = tensor.detach()
            first = own.clone(memory_format=torch.contiguous_format)
            broadcast_tensors(group, [first], 0)
            within = max(_ROUNDING, torch.finfo(own.dtype).eps) * float(first.abs().max())
            close = gather_values(group, float((own - first).abs().max()) <= within)
            if all(close):
                return at, is_gradient, tensor, first
        ranks = f"rank {group.job_rank(0)} and rank {group.job_rank(max(close.index(False), 1))}"
        if not is_gradient:
            cure = f"change weights alike on all ranks, or {_OWN}"
        elif entry.outside:
            cure = "nothing averages it. Wrap it with the model, or set its _ddp_ignored to True"
        else:
            cure = (
                "it was changed or replaced on some rank, or before it had been averaged. End each "
                f"accumulation with a pass outside no_sync(), or {_OWN}"
            )
        what = "the gradient of parameter" if is_gradient else "parameter"
        raise (MismatchError if is_gradient else WeightsDifferError)(
            f'{what} "{entry.name}" differs between {ranks}: {cure}'
        )


def averages_first(outcome: Outcome) -> bool:
    """Whether ranks now average partial gradients, and then come to the step again.

    Ones that the user has changed may have been clipped, and are taken only if they are equal.
    """
    partial, edited, _ = outcome.flags
    return bool(partial and (not edited or outcome.some_joined))

"""Before an optimizer's step changes anything: are the replicas equal, and will they stay so?"""

from __future__ import annotations

import ctypes
import weakref
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence

import torch

from ...errors import Error, MismatchError, UnsupportedError
from .._agreement import compare_within_rounding, digest_of, find_difference
from .._compat import in_backward, profiled, version_of
from .._devices import first_gpu, stream_on
from .._tensors import from_torch
from .barrier import Call, Outcome
from .binding import Binding
from .capture import refuse_step_in_backward
from .param_info import ParamInfo, info_of
from .replica import Replica

#: A GPU's memory is not sampled. It is read whole, once in this many steps.
_WHOLE_EVERY = 512
Settings = Callable[[], Mapping[str, object]]  #: gives an optimizer's hyperparameters, by name
_OWN = "list it in the model's _ddp_params_and_buffers_to_ignore if it is each rank's own"


class WeightsDifferError(MismatchError):
    """The weights differ between ranks, as opposed to gradients or hyperparameters."""


def key_of(members: Iterable[ParamInfo], *, is_ours: bool) -> int:
    """Identifies an optimizer of these parameters on all ranks. It is odd for Gradwire's."""
    return 2 * digest_of(sorted(info.name for info in members if not info.local)) + is_ours


class StepCheck:
    """The check of one optimizer's parameters in one replica.

    Partial gradients are averaged first. Then ranks compare checksums: of a sample of all weights
    and gradients, and of the whole of any that the user may have changed.

    `whole` binds the parameters that have a whole gradient, and `sliced` those with a sharded one,
    of which only the weights are compared.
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
        self.members, self.whole, self._sliced = set(members), whole, sliced
        self.key, self._is_ours = key_of(self.members, is_ours=is_ours), is_ours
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

    def begin(self, optimizer: torch.optim.Optimizer) -> None:
        """Call it before binding. It may change the replica, and then a new check is needed."""
        replica = self.replica
        if in_backward():
            raise refuse_step_in_backward(min(info.name for info in self.members))
        if replica.stages is not None:
            replica.stages.before_step(optimizer, self.members, is_ours=self._is_ours)
        replica.require_usable()
        for weights in self._frozen:
            if weights.requires_grad or weights.grad is not None:
                replica.scan()
                break
        replica.assign_buckets()
        replica.max_norm_tables.share_rows()

    @profiled("compare_replicas")
    def run(self, failure: Exception | None = None, settings: Settings | None = None) -> Outcome:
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
        count, values = replica.steps.get(self.key, 0), settings() if settings else {}
        while True:
            partial, edited = capture.partial_among(self.members)
            in_full = self._needing_full_check(count, partial if edited else [])
            digest = zlib.crc32(self._checksums(1 + count)) ^ (digest_of(values) if values else 0)
            flags = bool(partial), edited, bool(in_full)
            outcome = barrier.enter(Call.STEP, key=self.key, digest=digest, flags=flags)
            if not averages_first(outcome):
                break
            capture.finish()
            self.whole.bind_gradients()
        if outcome.some_joined:  # join() ends by making all ranks equal
            return outcome
        if outcome.digests_differ and (found := find_difference(replica.group, values)):
            raise MismatchError(f"ranks disagree on the optimizer: {found.key} is {found.values}")
        if outcome.digests_differ or outcome.flags[2]:
            self._compare(range(len(self._entries)) if outcome.digests_differ else in_full)
        capture.mark_replicated(partial)
        replica.steps[self.key] = count + 1
        return outcome

    def bind_and_run(self, settings: Settings | None = None) -> None:
        """For parameters that no engine of this replica binds, such as torch's optimizers'."""
        failure = None
        try:
            self.whole.bind_weights()
            self.whole.bind_gradients()
        except Error as error:
            failure = error
        self.run(failure, settings)
        self.whole.finish(changed=False)

    def end(self) -> None:
        """After the step, records the weights' versions, so that the user's changes will show."""
        for each in self._sums:
            each.reset()
        if self.replica.group.size > 1:
            self._versions = list(map(version_of, self._weights))
            for binding in filter(None, (self.whole, self._sliced)):
                binding.moved = False

    def _checksums(self, sample: int) -> bytes:
        checksums = self.replica.listed.parameters.checksums
        sums = checksums(self.whole.indices, gradients=True, sample=sample)
        return bytes(
            sums + checksums(self._sliced.indices, sample=sample) if self._sliced else sums
        )

    def _needing_full_check(self, count: int, edited: Sequence[ParamInfo]) -> Sequence[int]:
        """The positions of the parameters that may have changed where a sample would miss it."""
        whole, infos = self.whole, self._infos
        moved = whole.moved or (self._sliced and self._sliced.moved)
        is_due = self._gpu is not None and count % _WHOLE_EVERY == 0
        if is_due or moved or len(self._versions) != len(infos):
            return range(len(infos))
        found = [at for at, info in enumerate(infos) if info in edited] if edited else []
        if (versions := list(map(version_of, self._weights))) != self._versions:
            changed = (at for at, each in enumerate(versions) if each != self._versions[at])
            found += [at for at in changed if (i := infos[at]) is None or i.rows_read is None]
        if bytes(whole.addresses) != bytes(self._in_buckets):
            pairs = enumerate(zip(whole.addresses, self._in_buckets, strict=True))
            found += [at for at, (address, bucket) in pairs if address and address != bucket]
        for at in whole.tables:
            gradient, info = self._weights[at].grad, infos[at]
            if gradient is not None and (info is None or info.average != id(gradient)):
                found.append(at)
        return [at for at in found if not self._entries[at].local]

    def _compare(self, positions: Sequence[int]) -> None:
        """Checksums all of what any rank lists. Differences in rounding get rank 0's values."""
        group, checksums = self.replica.group, self.replica.listed.parameters.checksums
        chosen = torch.zeros(len(self._entries), dtype=torch.uint8, device="cpu")
        chosen[list(positions)] = 1
        group.all_reduce(from_torch(chosen), "max")
        asked = chosen.nonzero().view(-1).tolist()
        whole = [at for at in asked if at < len(self.whole.entries)]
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
        copies = [self._nearly_equal(*each) for each in found]
        for (at, is_gradient), (tensor, first) in zip(found, copies, strict=True):
            tensor.data.copy_(first)
            if not is_gradient:
                self.replica.listed.target(self._indices[at]).data.copy_(first)
        if found:
            self.whole.bind_gradients()

    def _nearly_equal(self, at: int, is_gradient: bool) -> tuple[torch.Tensor, torch.Tensor]:
        """Raises unless the copies differ only by rounding. Gives this rank's and rank 0's."""
        group, entry = self.replica.group, self._entries[at]
        tensor = entry.weights.grad if is_gradient else entry.weights
        is_dense = tensor is not None and tensor.layout == torch.strided
        ranks: str | None = f"rank {group.job_rank(0)} and rank {group.job_rank(1)}"
        if difference := find_difference(group, {"is dense": is_dense}):
            ranks = difference.ranks
        elif tensor is not None and is_dense:
            first, ranks = compare_within_rounding(group, tensor.detach())
            if ranks is None:
                return tensor, first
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
    """Whether the ranks now average their partial gradients, and then repeat the barrier.

    Ones that the user has changed may have been clipped. Those must be equal as they are.
    """
    partial, edited, _ = outcome.flags
    return bool(partial and (not edited or outcome.some_joined))


def checks_for(members: Iterable[ParamInfo]) -> list[StepCheck]:
    """One check, with a binding of its own, for each replica that has any of these."""
    by_replica: dict[Replica, list[ParamInfo]] = {}
    for info in members:
        if (replica := info.owner()) is not None and not info.local:
            by_replica.setdefault(replica, []).append(info)
    checks = []
    for replica, own in by_replica.items():
        keys = {id(info.weights) for info in own if not info.sharded and replica.group.size > 1}
        # In the list's order, since the optimizer's may have come from a set.
        compared = [index for key, index in replica.listed.index.items() if key in keys]
        checks.append(StepCheck(replica, own, Binding(replica.listed, compared)))
    return checks

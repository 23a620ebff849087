"""One exception for each status of the C library, grouped by what the caller should do."""

from . import abi


class Error(RuntimeError):
    """The base of every error that Gradwire raises."""

    status: int = abi.GW_ERROR_SYSTEM


class ArgumentError(Error, ValueError):
    """An argument or setting is wrong: fix the call."""

    status = abi.GW_ERROR_ARGUMENT


class StateError(Error):
    """The call is out of order: fix the sequence."""

    status = abi.GW_ERROR_STATE


class UnsupportedError(Error):
    """Valid, but not something Gradwire does."""

    status = abi.GW_ERROR_UNSUPPORTED


class UnavailableError(Error):
    """The library or a back end is missing: install it or ask for another."""

    status = abi.GW_ERROR_UNAVAILABLE


class OutOfMemoryError(Error):
    """Out of memory."""

    status = abi.GW_ERROR_MEMORY


class OperatingSystemError(Error):
    """The operating system or a back end refused."""

    status = abi.GW_ERROR_SYSTEM


class MismatchError(Error):
    """Ranks disagree: fix the program."""

    status = abi.GW_ERROR_MISMATCH


class DeadlineError(Error):
    """The deadline passed while waiting for a rank."""

    status = abi.GW_ERROR_TIMEOUT


class PeerError(Error):
    """A rank that was still needed has died or left."""

    status = abi.GW_ERROR_PEER


class AbortedError(Error):
    """A rank aborted the group."""

    status = abi.GW_ERROR_ABORTED


class DivergedError(Error):
    """Too many steps in a row had gradients that were not finite."""

    status = abi.GW_ERROR_DIVERGED


class CorruptError(Error):
    """A checkpoint or a message is damaged, or of a newer format."""

    status = abi.GW_ERROR_CORRUPT


BY_STATUS = {kind.status: kind for kind in Error.__subclasses__()}

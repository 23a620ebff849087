"""DLPack capsules, and the references by which C keeps Python objects alive."""

import collections
import ctypes
import gc
import sys
from typing import Any

from . import abi, native
from .errors import ArgumentError, Error


def _python(name: str, *types: Any) -> Any:
    """A private prototype: those on ctypes.pythonapi are shared with every other package."""
    return ctypes.PYFUNCTYPE(*types)((name, ctypes.pythonapi))


_new_capsule = _python(
    "PyCapsule_New", ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
)
_is_named = _python("PyCapsule_IsValid", ctypes.c_int, ctypes.py_object, ctypes.c_char_p)
_pointer = _python("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
_rename = _python("PyCapsule_SetName", ctypes.c_int, ctypes.py_object, ctypes.c_char_p)

#: Keeps an object alive, given its id.
hold = _python("Py_IncRef", None, ctypes.c_void_p)
#: Undoes `hold`, given the object's id. It takes the GIL, and runs no Python code of its own.
let_go = abi.gw_deleter_fn(_python("Py_DecRef", None, ctypes.c_void_p))

_DEFAULT_STREAM = 1  # DLPack's number for it
_FLAGS_OFFSET, _IS_COPIED = 24, 2  # in DLManagedTensorVersioned
_NAMES = {
    abi.GW_DLPACK_VERSIONED: (b"dltensor_versioned", b"used_dltensor_versioned"),
    abi.GW_DLPACK_LEGACY: (b"dltensor", b"used_dltensor"),
}
_IMMORTAL = let_go, _NAMES
hold(id(_IMMORTAL))  # C may use both after this module has gone


def _consume(capsule: object) -> int | None:
    """A tensor handle that owns the capsule's contents, or None if it has none."""
    for kind, (fresh, used) in _NAMES.items():
        if _is_named(capsule, fresh):
            managed, made = _pointer(capsule, fresh), ctypes.c_void_p()
            _rename(capsule, used)  # first: an interruption may leak, but never frees twice
            try:
                native.gw_tensor_from_dlpack(managed, kind, made)
            except Error:
                _rename(capsule, fresh)
                raise
            return made.value
    return None


def _is_on_gpu(array: Any) -> bool:
    if getattr(array, "is_cpu", False):  # torch takes microseconds to answer the other way
        return False
    return (
        hasattr(array, "__dlpack_device__") and array.__dlpack_device__()[0] == abi.GW_DEVICE_CUDA
    )


def import_array(array: Any) -> int:
    kind = type(array).__name__
    if not hasattr(array, "__dlpack__"):
        raise ArgumentError(f"expected a Tensor or an array with __dlpack__, not {kind}")
    if hasattr(array, "is_neg") and array.is_neg():
        raise ArgumentError("this tensor's negation is pending, which DLPack would lose")
    try:
        order = {"stream": _DEFAULT_STREAM} if _is_on_gpu(array) else {}
        try:
            capsule = array.__dlpack__(max_version=(1, 0), copy=False, **order)
        except TypeError:
            capsule = array.__dlpack__(**order)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise ArgumentError(f"this {kind} cannot be shared without a copy: {error}") from error
    address = _consume(capsule)
    if address is None:
        raise ArgumentError(f"{kind}.__dlpack__() did not give an unused DLPack capsule")
    return address


# Capsules that may not have been consumed yet, each in a list of its own. A destructor written with
# ctypes would run while a consumer's refusal is being raised, and destroy that exception. So they
# have none, and the next export or garbage collection frees those that nobody took.
_exports: collections.deque[list[object]] = collections.deque()


def _references(box: list[object]) -> int:
    return sys.getrefcount(box[0])


def _free_dropped_exports(*_: object) -> None:
    """Any thread may run this, also in the middle of it."""
    for _turn in range(len(_exports)):
        try:
            box = _exports.popleft()
        except IndexError:
            return
        if _references(box) > _references([object()]):
            _exports.append(box)
        else:
            native.gw_release(_consume(box[0]))


def hand_over(handle: int, versioned: bool, copied: bool = False) -> object:
    """A capsule for a consumer that is sure to take it."""
    kind = abi.GW_DLPACK_VERSIONED if versioned else abi.GW_DLPACK_LEGACY
    managed = ctypes.c_void_p()
    native.gw_tensor_to_dlpack(handle, kind, managed)
    if versioned and copied and managed.value:
        ctypes.c_uint64.from_address(managed.value + _FLAGS_OFFSET).value |= _IS_COPIED
    return _new_capsule(managed, _NAMES[kind][0], None)


def export(handle: int, versioned: bool, copied: bool) -> object:
    if _free_dropped_exports not in gc.callbacks:
        gc.callbacks.append(_free_dropped_exports)
    _free_dropped_exports()
    capsule = hand_over(handle, versioned, copied)
    _exports.append([capsule])
    return capsule

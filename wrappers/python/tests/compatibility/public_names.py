"""Prints the public names and signatures of the package, which api/names/python.txt keeps."""

import importlib
import inspect
import itertools

import gradwire
import gradwire.torch

_PROTOCOLS = {"__init__", "__call__", "__enter__", "__getitem__", "__iter__", "__len__"}
_PROTOCOLS |= {"__dlpack__", "__array__"}
# Users are given these and never make them, so a record may gain fields as its C struct does.
_GIVEN = {gradwire.Batch, gradwire.torch.Incoming, gradwire.torch.Sent, gradwire.torch.optim.Report}
_GIVEN |= {gradwire.Backend, gradwire.ContextInfo, gradwire.Counters, gradwire.LibraryInfo}
_GIVEN |= {gradwire.SavedTensor, gradwire.Setting, gradwire.StepReport}


def _signature(function):
    """Without annotations, which programs do not depend on."""
    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([each.replace(annotation=each.empty) for each in parameters]))


def _describe(name, value):
    value = getattr(value, "__func__", value)
    yield name + (_signature(value) if inspect.isfunction(value) else "")
    if inspect.ismodule(value) and value.__name__.startswith("gradwire"):
        for member in getattr(value, "__all__", []):
            yield from _describe(f"{name}.{member}", getattr(value, member))
    elif inspect.isclass(value):
        own = [base for base in value.__mro__ if base.__module__.startswith("gradwire")]
        # What a public base class has, or inherits, is listed there.
        for base in own[:1] + list(itertools.takewhile(lambda each: not _is_public(each), own[1:])):
            members = dict.fromkeys(inspect.get_annotations(base)) | vars(base)
            if base in _GIVEN:
                del members["__init__"]
            for member, each in members.items():
                if not member.startswith("_") or member in _PROTOCOLS:
                    yield from _describe(f"{name}.{member}", each)


def _is_public(kind):
    modules = gradwire, gradwire.torch, gradwire.torch.optim
    return any(getattr(module, kind.__name__, None) is kind for module in modules)


def public_names():
    parts = "torch", "accelerate", "deepspeed", "lightning", "transformers"
    names = "gradwire", *(f"gradwire.{each}" for each in parts)
    modules = {name: importlib.import_module(name) for name in names}
    return sorted({line for name, each in modules.items() for line in _describe(name, each)})


if __name__ == "__main__":
    print("\n".join(public_names()))

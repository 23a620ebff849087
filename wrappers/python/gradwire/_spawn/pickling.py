"""Pickles a call for the ranks, and their replies for the caller.

cloudpickle sends the classes of a script or notebook by value. If one came back that way, it would
overwrite the methods of the caller's class with copies that no longer see the caller's globals.
So the call lists its classes, and a reply refers to them by their place in that list.
"""

from __future__ import annotations

import marshal
import pickle
from collections.abc import Callable
from types import CodeType
from typing import IO, Any

import cloudpickle


def dump_call(file: IO[bytes], function: Callable[..., Any], args: tuple[Any, ...]) -> list[type]:
    classes: list[type] = []

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, value: object) -> Any:
            if isinstance(value, CodeType):  # cloudpickle would drop the file's name
                return marshal.loads, (marshal.dumps(value),)
            if isinstance(value, type):
                classes.append(value)
            return super().reducer_override(value)

    pickler = Pickler(file)
    pickler.dump((function, args))
    pickler.dump(classes.copy())
    return classes


def load_call(file: IO[bytes]) -> tuple[Callable[..., Any], tuple[Any, ...], list[type]]:
    unpickler = pickle.Unpickler(file)
    function, args = unpickler.load()
    return function, args, unpickler.load()


def dump_reply(file: IO[bytes], reply: object, classes: list[type]) -> None:
    places = {id(each): place for place, each in enumerate(classes)}

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, value: object) -> int | None:
            return places.get(id(value))

    file.seek(0)
    file.truncate()
    Pickler(file).dump(reply)
    file.flush()


def load_reply(file: IO[bytes], classes: list[type]) -> Any:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, place: int) -> type:
            return classes[place]

    file.seek(0)
    return Unpickler(file).load()

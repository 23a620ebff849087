"""What api/gradwire.h declares, as emitters see it. Everything is in the header's order."""

from dataclasses import dataclass, field
from typing import Literal

SCALAR_BYTES = {"uint8_t": 1, "int32_t": 4, "int64_t": 8, "uint64_t": 8, "double": 8}
POINTER_BYTES = 8

Kind = Literal["void", "char", "scalar", "enum", "handle", "struct", "callback"]


@dataclass(frozen=True)
class Type:
    name: str  # without stars or const: "int32_t", "gw_tensor"
    kind: Kind  # of `name`
    pointers: int = 0
    const: bool = False  # const T *
    const_pointers: bool = False  # T *const *
    scalar: str | None = None  # for a scalar or an enum, its key in SCALAR_BYTES

    @property
    def is_string(self) -> bool:
        return self.kind == "char" and self.pointers == 1

    @property
    def size(self) -> int:
        """In bytes, which is also the alignment."""
        return SCALAR_BYTES[self.scalar] if self.scalar and not self.pointers else POINTER_BYTES

    def declare(self, name: str = "") -> str:
        """The C declaration of `name` with this type."""
        stars = "*const *" if self.const_pointers else "*" * self.pointers
        return f"{'const ' if self.const else ''}{self.name} {stars}{name}".rstrip()


@dataclass(frozen=True)
class Constant:
    name: str
    value: int
    doc: str


@dataclass(frozen=True)
class Enum:
    name: str | None  # None for constants that belong to no type
    scalar: str
    constants: tuple[Constant, ...]
    doc: str


@dataclass(frozen=True)
class Handle:
    name: str
    doc: str


@dataclass(frozen=True)
class Field:
    name: str
    type: Type
    offset: int
    doc: str


@dataclass(frozen=True)
class Struct:
    name: str
    fields: tuple[Field, ...]
    size: int
    doc: str


@dataclass(frozen=True)
class Parameter:
    name: str
    type: Type
    out: bool = False
    nullable: bool = False
    owned: bool = False
    length: str | None = None  # the parameter that counts this array's elements

    @property
    def marks(self) -> str:
        """A sentence that says what its marks mean, or "" if it has none."""
        meanings = {
            "is the caller's to release" if self.out else "is given up": self.owned,
            "is written": self.out and not self.owned,
            f"has `{self.length}` elements": self.length,
            "may be null": self.nullable,
        }
        held = " and ".join(text for text, holds in meanings.items() if holds)
        return held and f"`{self.name}` {held}."


@dataclass(frozen=True)
class Function:
    """An export, or the type of a callback."""

    name: str
    result: Type
    parameters: tuple[Parameter, ...]
    doc: str
    blocking: bool = False
    section: str = ""

    @property
    def fallible(self) -> bool:
        return self.result.name == "gw_status"

    @property
    def doc_with_marks(self) -> str:
        notes = [each.marks for each in self.parameters if each.marks]
        notes += ["May wait for other ranks, up to the deadline."] if self.blocking else []
        return f"{self.doc}\n{' '.join(notes)}".rstrip()

    def declare(self, name: str, space: str = " ") -> str:
        """The C declaration of `name` with this type. `space` goes inside each parameter."""
        parameters = [each.type.declare(each.name).replace(" ", space) for each in self.parameters]
        return f"{self.result.declare(name)}({', '.join(parameters) or 'void'});"


@dataclass
class Header:
    enums: list[Enum] = field(default_factory=list)
    handles: list[Handle] = field(default_factory=list)
    callbacks: list[Function] = field(default_factory=list)
    structs: list[Struct] = field(default_factory=list)
    functions: list[Function] = field(default_factory=list)
    sections: dict[str, str] = field(default_factory=dict)  # title: what holds for all of it

    @property
    def constants(self) -> dict[str, int]:
        return {each.name: each.value for enum in self.enums for each in enum.constants}

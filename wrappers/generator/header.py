"""Parses the header. Whatever is outside its small subset of C is an error, never skipped."""

from dataclasses import replace

from model import (
    SCALAR_BYTES,
    Constant,
    Enum,
    Field,
    Function,
    Handle,
    Header,
    Parameter,
    Struct,
    Type,
)
from tokens import Tokens

# How many stars a type of each kind may have.
_POINTERS = {
    "void": (1, 2),
    "char": (1, 2),
    "scalar": (0, 1),
    "enum": (0, 1),
    "handle": (1, 2),
    "struct": (1,),
    "callback": (0,),
}
_MARKS = ("GW_OUT", "GW_NULLABLE", "GW_OWNED")


def parse(text: str) -> Header:
    return _Parser(text).parse()


def _round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


class _Parser:
    def __init__(self, text: str) -> None:
        self.tokens = Tokens(text)
        self.header = Header()
        self.section = ""
        self.names: set[str] = set()
        self.types = {name: Type(name, "scalar", scalar=name) for name in SCALAR_BYTES}
        self.types |= {"void": Type("void", "void"), "char": Type("char", "char")}

    def parse(self) -> Header:
        while (token := self.tokens.peek()).kind != "end":
            if token.kind == "section":
                self.section = self.tokens.take("section")
                self.header.sections[self.section] = token.note
            else:
                self.declaration()
        return self.header

    def declaration(self) -> None:
        tokens = self.tokens
        doc = tokens.take_if("doc")
        if not doc:
            tokens.fail(f"the declaration at {tokens.peek().text!r} has no /** comment */")
        if tokens.accept("GW_API"):
            self.function(doc)
        elif not tokens.accept("typedef"):
            self.enum(None, "int32_t", doc)
        elif tokens.accept("struct"):
            self.struct_or_handle(doc)
        else:
            self.enum_or_callback(doc)
        tokens.expect(";")

    def new_name(self, prefix: str) -> str:
        name = self.tokens.take("word")
        if not name.startswith(prefix):
            self.tokens.fail(f"{name} does not start with {prefix}")
        if name in self.names:
            self.tokens.fail(f"{name} is declared twice")
        self.names.add(name)
        return name

    def type(self, *, result: bool = False) -> Type:
        const = self.tokens.accept("const")
        name = self.tokens.take("word")
        if name not in self.types:
            self.tokens.fail(f"unknown type or mark {name}")
        made = replace(self.types[name], const=const)
        while self.tokens.accept("*"):
            made = replace(made, pointers=made.pointers + 1)
            if made.pointers == 1 and self.tokens.accept("const"):
                self.tokens.expect("*")
                made = replace(made, pointers=2, const_pointers=True)
        if made.pointers not in _POINTERS[made.kind] and not (result and made.declare() == "void"):
            self.tokens.fail(f"the type {made.declare()} cannot cross a foreign call")
        return made

    def enum(self, name: str | None, scalar: str, doc: str) -> None:
        tokens = self.tokens
        tokens.expect("enum", "{")
        constants = []
        more = True
        while more:
            constant = self.new_name("GW_")
            tokens.expect("=")
            value = int(tokens.take("number"))
            if not -(2**31) <= value < 2**31:
                tokens.fail(f"{constant} does not fit an int, as C requires")
            more = tokens.accept(",")
            constants.append(Constant(constant, value, tokens.take_if("after")))
        tokens.expect("}")
        self.header.enums.append(Enum(name, scalar, tuple(constants), doc))

    def enum_or_callback(self, doc: str) -> None:
        base = self.type(result=True)
        if self.tokens.accept("("):
            self.tokens.expect("*")
            name = self.new_name("gw_")
            self.tokens.expect(")")
            self.header.callbacks.append(Function(name, base, self.parameters(), doc))
            self.types[name] = Type(name, "callback")
            return
        if base.declare() not in ("int32_t", "int64_t"):
            self.tokens.fail(f"an enum's type is int32_t or int64_t, not {base.declare()}")
        name = self.new_name("gw_")
        self.tokens.expect(";")
        self.types[name] = Type(name, "enum", scalar=base.name)
        self.enum(name, base.name, doc)

    def struct_or_handle(self, doc: str) -> None:
        name = self.new_name("gw_")
        if self.tokens.accept("{"):
            fields = self.fields()
            if not fields or fields[0].type.declare(fields[0].name) != "uint64_t size":
                self.tokens.fail(f"{name} must start with uint64_t size")
            size = _round_up(fields[-1].offset + fields[-1].type.size, fields[0].type.size)
            self.header.structs.append(Struct(name, fields, size, doc))
            self.types[name] = Type(name, "struct")
        else:
            self.header.handles.append(Handle(name, doc))
            self.types[name] = Type(name, "handle")
        self.tokens.expect(name)

    def fields(self) -> tuple[Field, ...]:
        fields = []
        end = 0
        while not self.tokens.accept("}"):
            doc = self.tokens.take_if("doc")
            kind, name = self.type(), self.tokens.take("word")
            self.tokens.expect(";")
            doc = doc or self.tokens.take_if("after")
            if not doc:
                self.tokens.fail(f"the field {name} has no comment")
            fields.append(Field(name, kind, _round_up(end, kind.size), doc))
            end = fields[-1].offset + kind.size
        return tuple(fields)

    def function(self, doc: str) -> None:
        blocking = self.tokens.accept("GW_BLOCKING")
        result, name = self.type(result=True), self.new_name("gw_")
        made = Function(name, result, self.parameters(), doc, blocking, self.section)
        self.header.functions.append(made)

    def parameters(self) -> tuple[Parameter, ...]:
        self.tokens.expect("(")
        if self.tokens.peek(1).text == ")" and self.tokens.accept("void"):
            self.tokens.expect(")")
            return ()
        made = [self.parameter()]
        while self.tokens.accept(","):
            made.append(self.parameter())
        counts = [each.name for each in made if each.type.declare() in ("int32_t", "int64_t")]
        for each in made:
            if each.length and each.length not in counts:
                self.tokens.fail(
                    f"the length of {each.name}, {each.length}, is no integer argument"
                )
        self.tokens.expect(")")
        return tuple(made)

    def parameter(self) -> Parameter:
        marks, length = set(), None
        while True:
            if self.tokens.accept("GW_LENGTH"):
                self.tokens.expect("(")
                length = self.tokens.take("word")
                self.tokens.expect(")")
            elif self.tokens.peek().text in _MARKS:
                marks.add(self.tokens.take("word"))
            else:
                break
        kind, name = self.type(), self.tokens.take("word")
        out, nullable, owned = (mark in marks for mark in _MARKS)
        if (out or owned or length or (nullable and kind.kind != "callback")) and not kind.pointers:
            self.tokens.fail(f"{name} has a mark, but is no pointer")
        if out and (kind.const_pointers or (kind.const and kind.pointers == 1)):
            self.tokens.fail(f"{name} is GW_OUT, but const")
        if not (out or length) and (kind.pointers == 2 or (kind.pointers and kind.scalar)):
            self.tokens.fail(f"{name} needs GW_OUT or GW_LENGTH")
        return Parameter(name, kind, out, nullable, owned, length)

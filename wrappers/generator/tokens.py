"""Splits the header into tokens, and lets through only the preprocessor lines that it knows."""

import re
from dataclasses import dataclass
from typing import NoReturn

_TOKEN = re.compile(
    r"""(?P<skip>\s+
        | \#ifdef\ __cplusplus\n(?:extern\ "C"\ \{|\})\n\#endif
        | \#ifndef\ GRADWIRE_H\n\#define\ GRADWIRE_H\n | \#endif\s*\Z | \#include\ <stdint\.h>
        | \#define\ GW_(?:API|BLOCKING|OUT|NULLABLE|OWNED|LENGTH\(count\))\ *(?:/\*[^\n]*\*/)?\n)
    | (?P<after>/\*\*<.*?\*/)
    | (?P<doc>/\*\*.*?\*/)
    | (?P<section>/\*\ ----\ (?P<title>[^\n]*?)\ -+\ \*/(?:\n(?P<note>/\*[^*].*?\*/))?)
    | (?P<comment>/\*.*?\*/)
    | (?P<number>-?(?:0|[1-9][0-9]*)\b)
    | (?P<word>[A-Za-z_]\w*)
    | (?P<sign>[*(){},;=])""",
    re.VERBOSE | re.DOTALL,
)


class HeaderError(Exception):
    """The header holds something that the generator does not understand."""


@dataclass(frozen=True)
class Token:
    kind: str
    text: str
    line: int
    note: str = ""


def _prose(comment: str) -> str:
    """A comment's text, with one line for each paragraph."""
    lines = re.sub(r"\A/\*\*?<?|\*/\Z", "", comment)
    paragraphs = re.split(r"\n\s*\n", re.sub(r"\n *\*", "\n", lines))
    return "\n".join(" ".join(each.split()) for each in paragraphs).strip()


class Tokens:
    def __init__(self, text: str) -> None:
        self._tokens: list[Token] = []
        self._next = 0
        position, line = 0, 1
        while position < len(text):
            match = _TOKEN.match(text, position)
            if not match or not match.lastgroup:
                raise HeaderError(f"line {line}: cannot read {text[position:].splitlines()[0]!r}")
            kind = match.lastgroup
            if kind == "section":
                self._tokens.append(Token(kind, match["title"], line, _prose(match["note"] or "")))
            elif kind in ("doc", "after"):
                self._tokens.append(Token(kind, _prose(match[0]), line))
            elif kind not in ("skip", "comment"):
                self._tokens.append(Token(kind, match[0], line))
            position, line = match.end(), line + match[0].count("\n")
        self._tokens.append(Token("end", "the end of the file", line))

    def peek(self, ahead: int = 0) -> Token:
        return self._tokens[min(self._next + ahead, len(self._tokens) - 1)]

    def fail(self, problem: str) -> NoReturn:
        raise HeaderError(f"line {self.peek().line}: {problem}")

    def take(self, kind: str) -> str:
        if self.peek().kind != kind:
            self.fail(f"expected a {kind}, but found {self.peek().text!r}")
        self._next += 1
        return self._tokens[self._next - 1].text

    def take_if(self, kind: str) -> str:
        return self.take(kind) if self.peek().kind == kind else ""

    def accept(self, text: str) -> bool:
        found = self.peek().text == text and self.peek().kind in ("word", "sign")
        self._next += found
        return found

    def expect(self, *texts: str) -> None:
        for text in texts:
            if not self.accept(text):
                self.fail(f"expected {text!r}, but found {self.peek().text!r}")

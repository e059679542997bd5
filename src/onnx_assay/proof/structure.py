"""Structural equality of programs, judged on their text so that a test can write one out."""

import re
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any

from onnx_assay.core.errors import OptionError
from onnx_assay.core.program import Program
from onnx_assay.core.symbolic.algebra import RESERVED_WORDS

_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|#.*|%\w*|\d[\w.]*(?:(?<=e)-\d+)?|\w+|[=!<>]=|\S')
# A node that may give other values each time is told from its like by its outputs' names.
_KEY = re.compile(r'(?<=key=)(?:"(?:[^"\\]|\\.)*"|\[(?:"(?:[^"\\]|\\.)*",?)*\])(?=\))')
_CONTEXT = 2  # Lines shown before the one where the programs part.


@dataclass
class _Reading:
    """The lines of a program, each with a number that two programs share if it means the same."""

    meanings: dict[Any, int]
    lines: list[str] = field(default_factory=list)
    numbers: list[int | None] = field(default_factory=list)
    names: dict[str, Any] = field(default_factory=dict)
    keys: dict[int, dict[str, int]] = field(default_factory=dict)

    def read(self, text: str) -> None:
        blocks: list[tuple[str, int]] = []
        returned = None
        for line in filter(str.strip, text.splitlines()):
            tokens = [x for x in _TOKEN.findall(_KEY.sub("", line)) if not x.startswith("#")]
            if not tokens:
                continue
            number = None
            if tokens == ["}"]:
                if not blocks or returned is None:
                    raise OptionError("the expected program closes a block that returns nothing.")
                name, header = blocks.pop()
                self.names[name], returned = self._number((header, returned)), None
            elif tokens[-1] == "{":
                name = tokens[0] if tokens[0].startswith("%") else ""
                number = self._line(tokens[bool(name) :], len(blocks), defines=True)
                blocks.append((name, number))
            elif tokens[0] == "return":
                number = returned = self._line(tokens, len(blocks))
            else:
                number = self._line(tokens[1:], None)
                if key := _KEY.search(line):
                    alike = self.keys.setdefault(number, {})
                    number = self._number((number, alike.setdefault(key[0], len(alike))))
                self.names[tokens[0]] = number
            self.lines.append(line)
            self.numbers.append(number)
        if blocks or "" not in self.names:
            raise OptionError("the expected program must have the form `program(…) { … }`.")

    def _line(self, tokens: list[str], depth: int | None, *, defines: bool = False) -> int:
        """A name is known by the line that defines it. For a symbol that is its first use."""
        new: dict[str, int] = {}
        meaning: list[Any] = [depth]
        for token, following in zip_longest(tokens, tokens[1:]):
            is_value = token.startswith("%")
            is_symbol = (
                token.isidentifier() and token not in RESERVED_WORDS and following not in ("(", "=")
            )
            if not is_value and not is_symbol:
                meaning.append(token)
            elif token in self.names and not (defines and is_value):
                meaning.append(("known", self.names[token]))
            elif is_value and not defines:
                raise OptionError(f"the expected program uses {token}, which it does not define.")
            else:
                meaning.append(("new", new.setdefault(token, len(new))))
        number = self._number(tuple(meaning))
        self.names.update((name, (number, place)) for name, place in new.items())
        return number

    def _number(self, meaning: Any) -> int:
        return self.meanings.setdefault(meaning, len(self.meanings))

    def first_outside(self, other: "_Reading") -> int | None:
        shared = {None, *other.numbers}
        return next((at for at, number in enumerate(self.numbers) if number not in shared), None)

    def excerpt(self, at: int | None) -> list[str]:
        if at is None:
            return [*[""] * _CONTEXT, "> (nothing more)"]
        lines = [
            re.sub(r"  # .*", "", line).strip() for line in self.lines[: at + 1][-_CONTEXT - 1 :]
        ]
        return [
            *[""] * (_CONTEXT + 1 - len(lines)),
            *(f"  {x}" for x in lines[:-1]),
            f"> {lines[-1]}",
        ]


def structural_difference(actual: Program, expected: Program | str) -> str | None:
    """None if the programs are equal up to names and the order of independent instructions.

    Otherwise, the first instruction of each that the other lacks, side by side.
    """
    meanings: dict[Any, int] = {}
    first, second = _Reading(meanings), _Reading(meanings)
    first.read(str(actual))
    second.read(str(expected))
    places = first.first_outside(second), second.first_outside(first)
    if places == (None, None) and first.names[""] == second.names[""]:
        return None
    left, right = (
        ["  actual", *first.excerpt(places[0])],
        ["  expected", *second.excerpt(places[1])],
    )
    width = max(map(len, left))
    rows = [f"{a:{width}}  | {b}".rstrip() for a, b in zip(left, right, strict=True) if a or b]
    if places[0] is not None and (origin := re.search(r"  # (.*)", first.lines[places[0]])):
        return "\n".join([f"the programs part at {origin[1]}:", *rows])
    return "\n".join(["the programs part here:", *rows])

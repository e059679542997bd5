"""Strings that a regular expression matches, drawn by walking Python's parse of it."""

import re
import string
from functools import lru_cache
from importlib import import_module
from typing import Any

from numpy.random import Generator

_ALPHABET = string.ascii_letters + string.digits + string.punctuation + " é"
_CLASSES = {"DIGIT": r"\d", "WORD": r"\w", "SPACE": r"\s"}
_SPARE = 10  # Open-ended repeats in one string. A near miss of more may backtrack for minutes.
_LONGEST = 300  # Of a counted repeat.
_MOST_COUNTED = 1000  # RE2 refuses more.


@lru_cache(256)
def _parsed(pattern: str) -> Any:
    return import_module("re._parser").parse(pattern, re.ASCII)


def is_readable(pattern: str) -> bool:
    try:
        re.compile(pattern, re.ASCII)
    except (re.error, ValueError, OverflowError, RecursionError):
        return False
    return True


def matching(pattern: str, rng: Generator, *, overshoots: bool = False) -> str:
    """Anchors, word boundaries and flags are ignored, so with those it may be a near miss.

    With `overshoots`, about one counted repeat goes on once too often.
    """
    return _Writer(rng, overshoots).sequence(_parsed(pattern))


class _Writer:
    def __init__(self, rng: Generator, overshoots: bool) -> None:
        self._rng, self._spare, self._overshoots = rng, _SPARE, overshoots

    def _pick(self, options: Any) -> Any:
        return options[self._rng.integers(len(options))]

    def sequence(self, items: Any) -> str:
        return "".join(self._item(kind.name, value) for kind, value in items)

    def _item(self, kind: str, value: Any) -> str:
        match kind:
            case "LITERAL":
                return chr(value)
            case "ANY" | "NOT_LITERAL":
                return str(self._pick([x for x in _ALPHABET if ord(x) != value]))
            case "IN":
                return self._member(value)
            case "BRANCH":
                return self.sequence(self._pick(value[1]))
            case "SUBPATTERN":
                return self.sequence(value[-1])
            case "MAX_REPEAT" | "MIN_REPEAT":
                least, most, body = value
                return "".join(self.sequence(body) for _ in range(self._count(least, most)))
        return ""

    def _count(self, least: int, most: int) -> int:
        if self._overshoots and most <= _MOST_COUNTED and self._pick([True, False]):
            self._overshoots = False
            return most + 1
        if most <= _LONGEST:
            return int(self._pick([least, most, self._rng.integers(least, most + 1)]))
        more = min(self._pick([0, 1, 2, 5]), self._spare)
        self._spare -= more
        return int(min(least, _LONGEST) + more)

    def _member(self, items: Any) -> str:
        if items[0][0].name == "NEGATE":
            taken = {x for kind, value in items[1:] for x in _members(kind.name, value)}
            return str(self._pick([x for x in _ALPHABET if x not in taken] or [""]))
        kind, value = self._pick(items)
        members = _members(kind.name, value) or [""]
        return str(self._pick([members[0], members[-1], *[self._pick(members)] * 2]))


def _members(kind: str, value: Any) -> list[str]:
    if kind == "LITERAL":
        return [chr(value)]
    if kind == "RANGE":
        ends = [chr(code) for code in value if not 0xD800 <= code < 0xE000]  # No lone surrogates.
        return sorted({*ends, *(x for x in _ALPHABET if value[0] <= ord(x) <= value[1])})
    inside = re.compile(_CLASSES[value.name.rpartition("_")[2]], re.ASCII).match
    return [x for x in _ALPHABET if bool(inside(x)) != ("NOT" in value.name)]

"""Declaring rewrites, and choosing which of them run."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Flag, auto
from functools import cache
from typing import TYPE_CHECKING, TypeAlias

from onnx_assay.core.errors import OptionError
from onnx_assay.core.instructions import Instruction
from onnx_assay.core.tensor import PRIMITIVES, Tensor

Rewrite: TypeAlias = Callable[[Instruction], Tensor | None]
"""From an instruction whose operands are already rewritten, to an equal value or None."""

EXACT, ROUNDING = 1, 2
"""The levels. The first keeps every bit but the sign of a zero. The second keeps it to rounding."""
MAX_LEVEL = ROUNDING
ELEMENTWISE = tuple(name for name, item in PRIMITIVES.items() if getattr(item, "elementwise", 0))


class Keep(Flag):
    """What a value must keep, or what a pass may change."""

    NOTHING = 0
    BITS = auto()
    """How it is rounded."""
    EXACT_BITS = auto()
    """The same, but only where every correct kernel may give the very same bits."""
    ZERO_SIGN = auto()

    def of(self, item: Instruction) -> "Keep":
        """What it asks of one value, for which `EXACT_BITS` is either `BITS` or nothing."""
        is_exact = item.is_reproducible and Keep.EXACT_BITS in self
        return self & ~Keep.EXACT_BITS | (Keep.BITS if is_exact else Keep.NOTHING)

    # Every step of a trace hashes and joins these, which `Flag` does slowly.
    if not TYPE_CHECKING:
        __hash__ = object.__hash__
        __or__, __and__, __invert__ = map(cache, (Flag.__or__, Flag.__and__, Flag.__invert__))


EVERYTHING = Keep.BITS | Keep.ZERO_SIGN


@dataclass(frozen=True)
class Pass:
    name: str
    level: int
    identity: str
    """What it rewrites to what, and on which conditions."""
    primitives: tuple[str, ...]
    after: frozenset[str]
    """It applies only where an operand is one of these instructions, if any is named."""
    rewrite: Rewrite
    changes: Keep


PASSES: dict[str, Pass] = {}
_RETIRED = {"selections-to-bounds"}  # Callers may still turn these off.


def rewrite(
    level: int,
    *primitives: str,
    after: Iterable[str] = (),
    changes: Keep = Keep.NOTHING,
) -> Callable[[Rewrite], Rewrite]:
    """Declare a pass over these primitives. It takes its name and identity from the function."""

    def declare(function: Rewrite) -> Rewrite:
        name, identity = function.__name__.replace("_", "-"), function.__doc__ or ""
        lost = ~Keep.NOTHING if level >= ROUNDING else changes
        PASSES[name] = Pass(
            name,
            level,
            " ".join(identity.split()),
            primitives,
            frozenset(after),
            function,
            lost,
        )
        return function

    return declare


def passes_by_primitive(level: int, disable: Iterable[str] = ()) -> dict[str, list[Pass]]:
    if not 0 <= level <= MAX_LEVEL:
        raise OptionError(f"the level must lie between 0 and {MAX_LEVEL}, and {level} was given.")
    disabled = {disable} if isinstance(disable, str) else set(disable)
    if unknown := sorted(disabled - PASSES.keys() - _RETIRED):
        raise OptionError(f"there is no pass {unknown[0]!r}. The passes: {', '.join(PASSES)}.")
    chosen: dict[str, list[Pass]] = {}
    for item in sorted(PASSES.values(), key=lambda item: item.level):
        if item.level <= level and item.name not in disabled:
            for primitive in item.primitives:
                chosen.setdefault(primitive, []).append(item)
    return chosen

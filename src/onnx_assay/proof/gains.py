"""Where steps that are each harmless magnify a rounding together.

A difference of close values turns a rounding into all that is left, and a large factor, a quotient,
a root or a logarithm then makes that large. Values behind a noisy step are left out, since their
own noise is magnified as much.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from onnx_assay.core.instructions import Instruction, Literal
from onnx_assay.core.primitive import Primitive
from onnx_assay.core.rounding import Approximate, Drawn, Summed

_STEEP = 2.0**10  # As many roundings as the radius of a folded constant may hold.
_HIGH_POWER = 16
_NOISY = Approximate | Summed | Drawn


class Use(Protocol):
    @property
    def primitive(self) -> Primitive: ...
    @property
    def operands(self) -> tuple[Instruction, ...]: ...
    @property
    def result(self) -> Instruction: ...


class _Past(NamedTuple):
    """Of a value that follows from the inputs with no noisy step."""

    scale: float = 1
    """The constant factors that it has gathered."""
    cancels: bool = False


class _Future(NamedTuple):
    gain: float = 1
    """How much larger an absolute error becomes."""
    power: float = 1
    """The same for a relative one."""
    bends: bool = False
    """A curve follows, for which an error counts by itself and not beside the value's size."""


_FRESH, _FINAL = _Past(), _Future()


def _of_floats(uses: Sequence[Use]) -> list[Use]:
    return [x for x in uses if x.result.dtype.is_float and x.result not in x.operands]


def cancelled(
    uses: Sequence[Use], sign: Callable[[Instruction], int], is_noisy: Callable[[Any], bool]
) -> set[Instruction]:
    """The values with no noise in which a rounding may be all that is left."""
    pasts = _pasts(_of_floats(uses), sign, is_noisy)
    return {item for item, past in pasts.items() if past and past.cancels}


def magnified(uses: Sequence[Use], sign: Callable[[Instruction], int]) -> Iterator[Instruction]:
    """The values in which one rounding may become many. `sign` is negative where it is unknown."""
    uses = _of_floats(uses)
    pasts, futures = _pasts(uses, sign, _is_noisy), dict[Instruction, _Future]()
    for use in reversed(uses):
        future, past = futures.get(use.result, _FINAL), pasts[use.result]
        if past is not None:
            gain = future.gain * (max(past.scale, 1) if future.bends else 1)
            if (past.cancels and gain >= _STEEP) or future.power > _HIGH_POWER:
                yield use.result
            if future.bends and use.primitive.name == "multiply" and _varying(use) == 2:
                future = future._replace(gain=math.inf)  # Either factor may be of any size.
        elif use.primitive.name in ("add", "subtract") and _varying(use) == 2:
            future = future._replace(gain=min(future.gain, 1))  # One term has noise of its own.
        for index, operand in enumerate(use.operands):
            if not operand.is_constant:
                own, known = _before(use, index, future), futures.get(operand)
                futures[operand] = _Future._make(map(max, own, known)) if known else own


def _pasts(
    uses: Sequence[Use], sign: Callable[[Instruction], int], is_noisy: Callable[[Use], bool]
) -> dict[Instruction, _Past | None]:
    pasts: dict[Instruction, _Past | None] = {}
    for use in uses:
        name, operands = use.primitive.name, use.operands
        behind = [pasts.get(x, _FRESH) for x in operands if not x.is_constant]
        quiet = [past for past in behind if past is not None]
        if is_noisy(use) or len(quiet) < len(behind):
            pasts.setdefault(use.result, None)
            continue
        cancels = name == "subtract" or (name == "add" and min(map(sign, operands)) < 0)
        pasts[use.result] = _Past(
            max((past.scale for past in quiet), default=1) * _factor(use),
            cancels or any(past.cancels for past in quiet),
        )
    return pasts


def _varying(use: Use) -> int:
    return len({x for x in use.operands if not x.is_constant})


def _is_noisy(use: Use) -> bool:
    noisy = isinstance(use.primitive.rounding, _NOISY)
    return noisy and use.primitive.name != "power"  # It may be rewritten as a product.


def _before(use: Use, index: int, after: _Future) -> _Future:
    name, operands = use.primitive.name, use.operands
    gain, power, bends = after
    if name == "power" and index == 0:
        least, most = _extremes(operands[1])
        return _Future(gain if least >= 1 else math.inf, power * abs(most), bends)
    if name in ("log", "sqrt") or (name == "divide" and index == 1):
        return _Future(math.inf, power / 2 if name == "sqrt" else power, bends)
    if _is_noisy(use):
        return _Future(gain, 1, bends or isinstance(use.primitive.rounding, Approximate))
    if name in ("add", "maximum") and gain == math.inf:
        floor = _extremes(operands[1 - index])[0]  # An epsilon keeps it from the pole.
        return _Future(1 / floor if floor > 0 else gain, power, bends)
    if name == "multiply" and operands[0] is operands[1]:
        return _Future(gain, 2 * power, bends)
    factor = _factor(use)
    return _Future(gain * factor if factor else 0, power, bends)


def _factor(use: Use) -> float:
    """The largest constant by which it scales a value."""
    name, operands = use.primitive.name, use.operands
    if name not in ("multiply", "divide"):
        return 1
    constants = [x for x in operands[name == "divide" :] if isinstance(x, Literal)]
    if not constants:
        return 1
    sizes = np.abs(constants[0].read().data)
    return float(sizes.max(initial=0) if name == "multiply" else 1 / sizes.min(initial=np.inf))


def _extremes(item: Instruction) -> tuple[float, float]:
    """Of a constant. Anything else counts as lying between 0 and 1."""
    data = item.read().data if isinstance(item, Literal) else np.zeros(0)
    return (float(data.min()), float(data.max())) if data.size else (0, 1)

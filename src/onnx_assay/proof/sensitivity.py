"""Which steps must keep every bit, because a later step would make much of a small change.

A proof may let a value differ by a rounding, or in the sign of a zero. That is sound only while
the difference stays a rounding all the way to the outputs.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from onnx_assay.core.instructions import Instruction, Literal
from onnx_assay.core.primitive import Primitive
from onnx_assay.core.rounding import Approximate, Step, Summed
from onnx_assay.proof.constants import MOVES
from onnx_assay.proof.gains import cancelled, magnified
from onnx_assay.proof.passes import EVERYTHING, Keep
from onnx_assay.proof.rewrites.patterns import certain, is_all


class Emitted(NamedTuple):
    """A primitive as a rule asked for it, before any rewrite."""

    primitive: Primitive
    operands: tuple[Instruction, ...]
    result: Instruction
    origin: Any
    place: int
    """Among the primitives of its node."""
    lost: Keep
    """What rewriting or matching it has changed."""


# Their domain ends where a rounding can cross it.
_BOUNDED_DOMAIN = frozenset({"acos", "asin", "acosh", "atanh", "log1p", "probit"})
# They multiply a relative error: by the operand's size, or by the number of factors.
_AMPLIFIERS = frozenset({"sin", "cos", "tan", "reduce_product", "running_product"})
_LEAVE_ZERO = frozenset({"exp", "cosh", "cos", "acos", "log", "logistic"})
_MILD_EXPONENT = 8
_PASS_ON = ("if", "block", "result", "sequence", "optional", "map")
_DEEPEST = 24  # Steps that are followed back to tell a value's sign.


def sensitive_steps(
    emitted: Sequence[Emitted],
    instructions: Iterable[Instruction],
    outputs: Iterable[Instruction],
    *,
    surely: bool = False,
) -> list[tuple[Emitted, Keep]]:
    """What each primitive must keep.

    With `surely`, only for the sake of a known step whose operand no noise would excuse.
    """
    flow = _Flow(emitted)
    values = _demanded(flow, emitted, instructions, outputs, surely=surely)
    uses = ((use, keep) for item, keep in values.items() for use in flow.makers.get(item, ()))
    return [(use, own) for use, keep in uses if (own := _owed(use, keep))]


def sensitive_values(
    emitted: Sequence[Emitted], instructions: Iterable[Instruction], outputs: Iterable[Instruction]
) -> dict[Instruction, Keep]:
    """The same for their results, and for the values that no primitive makes, such as inputs."""
    flow = _Flow(emitted)
    values = _demanded(flow, emitted, instructions, outputs, surely=False)
    for item in values.keys() & flow.makers.keys():
        if all(map(_hides_a_rounding, flow.makers[item])):
            values[item] &= Keep.ZERO_SIGN
    return values


def _demanded(
    flow: "_Flow",
    emitted: Sequence[Emitted],
    instructions: Iterable[Instruction],
    outputs: Iterable[Instruction],
    *,
    surely: bool,
) -> dict[Instruction, Keep]:
    others = [item for item in instructions if item.primitive is None and item.operands]
    pending = [demand for use in emitted for demand in flow.demands(use)]
    pending += [(item, Keep.EXACT_BITS) for item in magnified(emitted, flow.sign)]
    # Turns may magnify a rounding, and what an opaque node does with a value is not known.
    loops: dict[Instruction, list[Instruction]] = {}
    for item in others if not surely else ():
        if item.name in ("loop", "opaque"):
            keep = Keep.BITS if item.name == "loop" else EVERYTHING
            pending += [(operand, keep) for operand in item.operands]
        for body in (x for x in item.operands if x.name == "block" and item.name == "loop"):
            for argument in body.parameters["region"].arguments:
                loops.setdefault(argument, []).append(item)
    for item in (*outputs, *(operand for other in others for operand in other.operands)):
        pending += flow.behind_sign_test(item)
    if surely:
        pending = [(item, keep & ~Keep.ZERO_SIGN) for item, keep in pending if item.is_reproducible]
    values: dict[Instruction, Keep] = {}
    while pending:
        item, keep = pending.pop()
        known = values.get(item, Keep.NOTHING)
        if item.is_constant or keep in known:
            continue
        values[item] = known | keep
        pending += [(loop, keep) for loop in loops.get(item, ())]
        if item.name in _PASS_ON or (item.name == "loop" and not surely):
            pending += [(operand, keep) for operand in item.operands]
        for use in flow.makers.get(item, ()):
            passed = _owed(use, keep)
            if passed != keep:
                pending += [(x, Keep.EXACT_BITS) for x in flow.zeros_behind(use)]
            if Keep.ZERO_SIGN in passed and _forgets_a_zeros_sign(use):
                passed &= ~Keep.ZERO_SIGN
            pending += [(x, passed) for x in use.operands if x.dtype.is_float]
    return values


def _owed(use: Emitted, keep: Keep) -> Keep:
    """What a step must keep of all that is asked of its result. Noise hides no sign."""
    return keep & Keep.ZERO_SIGN if _hides_a_rounding(use) else keep


def _forgets_a_zeros_sign(use: Emitted) -> bool:
    """Whether its result has the same bits for both zeros."""
    name = use.primitive.name
    is_even = name == "absolute" or (name == "power" and is_all(use.operands[1], 2))
    return is_even or _leaves_zero(use)


def _leaves_zero(use: Emitted) -> bool:
    """Whether it makes another number of a zero."""
    if use.primitive.name in ("add", "subtract"):
        return any(data is not None and data.all() for data in map(certain, use.operands))
    return use.primitive.name in _LEAVE_ZERO


def _hides_a_rounding(use: Emitted) -> bool:
    """Whether the step's own noise, in every element, is as large as a rounding of its operand."""
    rounding = use.primitive.rounding
    if isinstance(rounding, Approximate):
        return rounding.explosive or rounding.absolute > 0
    return isinstance(rounding, Summed) and any(map(has_fractions, use.operands))


def has_fractions(item: Instruction) -> bool:
    """Sums of small integers are exact in every kernel, and others are not."""
    while item.is_constant and item.name in ("reshape", "transpose", "scale"):
        item = item.operands[0]
    if not isinstance(item, Literal) or not item.dtype.is_float:
        return False
    some = item.read().data.flat[:256].astype(np.float64)
    return bool((some != np.rint(some)).any())


class _Flow:
    def __init__(self, emitted: Sequence[Emitted]) -> None:
        self.makers: dict[Instruction, list[Emitted]] = {}
        for use in emitted:
            self.makers.setdefault(use.result, []).append(use)
        self._emitted = emitted
        self._signs: dict[Instruction, int] = {}
        self._searched: set[Instruction] = set()

    @cached_property
    def _cancelled(self) -> set[Instruction]:
        return cancelled(self._emitted, self.sign, _hides_a_rounding)

    def zeros_behind(self, noisy: Emitted) -> Iterator[Instruction]:
        """Differences that reach it, each only once. No noise hides whether they are just 0."""
        pending = [noisy]
        while pending:
            use = pending.pop()
            for x in () if _leaves_zero(use) else use.operands:
                if x.dtype.is_float and x not in self._searched:
                    self._searched.add(x)
                    if x in self._cancelled:
                        yield x
                    else:
                        pending += self.makers.get(x, ())

    def demands(self, use: Emitted) -> Iterator[tuple[Instruction, Keep]]:
        """What one step needs of its operands, whatever becomes of its result."""
        name, operands = use.primitive.name, use.operands
        for operand in operands if name != "select" or not self._is_continuous(use) else ():
            yield from self.behind_sign_test(operand)
        if not operands or not operands[0].dtype.is_float:
            return
        x, last = operands[0], operands[-1]
        if name == "bitcast":
            yield x, EVERYTHING
        elif isinstance(use.primitive.rounding, Step):
            if _tested(use) is None and not any(map(_is_infinite, operands)):
                yield from ((operand, Keep.EXACT_BITS) for operand in operands)
        elif name in _AMPLIFIERS:
            yield x, Keep.EXACT_BITS
        elif (
            name in _BOUNDED_DOMAIN
            or (name == "sqrt" and self.sign(x) < 0)
            or (name == "log" and self.sign(x) < 1)
        ):
            yield x, Keep.BITS
        elif name == "divide" and self.sign(last) < 1:
            yield last, EVERYTHING
        elif name == "power" and not self._is_mild_power(x, last):
            yield from ((operand, EVERYTHING) for operand in operands)

    def behind_sign_test(self, item: Instruction) -> list[tuple[Instruction, Keep]]:
        uses = self.makers.get(item, ()) if item.name not in ("opaque", "loop") else ()
        return [(x, Keep.EXACT_BITS) for use in uses if (x := _tested(use)) is not None]

    def _is_continuous(self, select: Emitted) -> bool:
        """Whether it chooses by the sign of x between two values that are 0 where x is."""
        tested = [_tested(use) for use in self.makers.get(select.operands[0], ())]
        return bool(tested) and all(
            x is not None and all(self._vanishes(arm, x) for arm in select.operands[1:])
            for x in tested
        )

    def _vanishes(self, item: Instruction, x: Instruction, depth: int = 6) -> bool:
        if item is x or is_all(item, 0):
            return True
        for use in self.makers.get(item, ()) if depth else ():
            name, parts = (
                use.primitive.name,
                (self._vanishes(y, x, depth - 1) for y in use.operands),
            )
            if name == "multiply" and any(parts):
                return True
            if name == "divide" and next(parts) and use.operands[1].is_constant:
                return True
            if name in ("expm1", "tanh", "negate", "minimum", "maximum") and all(parts):
                return True
        return False

    def _is_mild_power(self, base: Instruction, exponent: Instruction) -> bool:
        data = certain(exponent)
        if data is None or not (np.abs(data) <= _MILD_EXPONENT).all():
            return False
        whole, positive = (data == np.rint(data)).all(), (data >= 0).all()
        return bool(self.sign(base) >= (1 if not positive else 0 if not whole else -1))

    def sign(self, item: Instruction, depth: int = _DEEPEST) -> int:
        """1 if it is positive and 0 if it is not negative, however it is rounded. Else -1."""
        if item.is_constant:
            data = item.read().data if isinstance(item, Literal) else None
            return -1 if data is None else int(np.all(data > 0)) + int(np.all(data >= 0)) - 1
        if item not in self._signs and depth:
            uses = self.makers.get(item, ())
            self._signs[item] = -1  # A step that changes nothing is its own operand's maker.
            self._signs[item] = max((self._sign_of(use, depth - 1) for use in uses), default=-1)
        return self._signs.get(item, -1)

    def _sign_of(self, use: Emitted, depth: int) -> int:
        name, operands = use.primitive.name, use.operands
        if name in ("exp", "cosh", "logistic"):
            return 1
        if name in ("convert", "narrow") and not operands[0].dtype.is_float:
            return 1 if operands[0].name == "sizes" else -1  # Sizes are not rounded.
        squares = name == "multiply" and _unscaled(operands[0]) is _unscaled(operands[1])
        if squares or name == "absolute" or (name == "power" and is_all(operands[1], 2)):
            return 0
        if name in ("add", "maximum"):
            signs = [self.sign(x, depth) for x in operands]
            return max(signs) if name == "maximum" or min(signs) >= 0 else -1
        if name == "select":
            operands = operands[1:]
        elif name in ("take", "power"):
            operands = operands[:1]
        elif name not in _KEEP_SIGNS:
            return -1
        return min(self.sign(x, depth) for x in operands)


_KEEP_SIGNS = MOVES | {
    *("multiply", "divide", "sqrt", "minimum", "convert", "narrow"),
    *("reduce_sum", "reduce_max", "reduce_min", "window_sum", "window_max"),
}


def _unscaled(item: Instruction) -> Instruction:
    """Without the positive number that it is a multiple of."""
    return item.scaled[0] if item.scaled and item.scaled[1].read().data.item() > 0 else item


def _tested(use: Emitted) -> Instruction | None:
    """The float whose sign a comparison with 0 tells."""
    if use.primitive.name in ("less", "less_equal") and use.operands[0].dtype.is_float:
        a, b = use.operands
        return a if is_all(b, 0) else b if is_all(a, 0) else None
    return None


def _is_infinite(item: Instruction) -> bool:
    return is_all(item, np.inf) or is_all(item, -np.inf)

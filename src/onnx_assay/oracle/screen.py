"""The screen: one float32 run of a segment, with a first-order estimate of its noise.

It can only clear. Each estimate errs on the low side, and whatever is not plain float32 arithmetic
is declined, so that the lanes judge it. Noise is held in units of roundoff.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias, cast

import numpy as np

from onnx_assay.core.answers import Question
from onnx_assay.core.blocks import Block, blocks, part, side_by_side
from onnx_assay.core.dtypes import FLOAT32, Data
from onnx_assay.core.errors import NoRuleError
from onnx_assay.core.primitive import Primitive, compute, infer
from onnx_assay.core.reading import Allowance, Reading
from onnx_assay.core.rounding import Approximate, Bounds, Exact, Rounded, Step, Summed
from onnx_assay.core.tensor import Array, Tensor, Value
from onnx_assay.evaluation import open_elements
from onnx_assay.oracle import first_order, policy, ranges
from onnx_assay.oracle.comparing import compare
from onnx_assay.oracle.findings import Judgement
from onnx_assay.oracle.first_order import Pair, history_of
from onnx_assay.oracle.lanes import Noisy
from onnx_assay.oracle.policy import LANES, SCREEN
from onnx_assay.oracle.scoring import Elements, resolution_of, stride_over
from onnx_assay.oracle.tolerance import Tolerance

_DEEPEST = 32  # Steps that may wait to be computed, which bounds the recursion.
_MOST_SOURCES = 1024  # Each step copies them, which would make a long loop quadratic.
_SAMPLED = 61  # A resolution is estimated from about one element in this many.
_FINEST = policy.THOROUGH.threshold * FLOAT32.roundoff
_DECLINED = "the screen declines it"
_Operand: TypeAlias = "Array | Estimate"


class Estimate(Tensor):
    """A float32 value that is not computed yet, so that a chain of steps can run block by block."""

    def __init__(
        self,
        primitive: Primitive | None,
        operands: Sequence[_Operand],
        parameters: Mapping[str, Any],
        shape: Any,
    ) -> None:
        """No primitive stands for `inexact`, with the operands value, relative and absolute."""
        self.dtype, self.shape, self.size = FLOAT32, shape, math.prod(shape)
        self.primitive, self.operands, self.parameters = primitive, operands, parameters
        self.known: Pair | None = None
        self.bounds: Bounds | None = None
        self.is_reused = False
        noisy = [x for x in operands[: None if primitive else 1] if isinstance(x, Estimate)]
        only_moves = not primitive or primitive.name in (*ranges.MOVES, "add")
        self.is_linear: bool = not noisy or (only_moves and all(x.is_linear for x in noisy))
        """Its noise has passed through no function, so the first order is all there is."""
        waiting = [x for x in operands if isinstance(x, Estimate) and x.known is None]
        self.depth: int = 1 + max((x.depth for x in waiting), default=0)
        self.uncut: set[int] = set().union(*(x.uncut for x in waiting))
        """The axes that some step must see whole."""
        inner = (x.largest if x in waiting else math.prod(cast(Any, x.shape)) for x in operands)
        self.largest: int = max([self.size, *inner])
        self.has_large_weights: bool = any(x.has_large_weights for x in waiting)
        self.history = history_of(primitive, self.size, operands)

    def in_blocks(self) -> list[Block]:
        axes = [axis for axis in range(-self.rank, 0) if axis not in self.uncut]
        order = axes[::-1] if self.has_large_weights else axes
        return blocks(cast(Any, self.shape), order, self.largest)

    def evaluate(self, block: Block, done: dict[int, Pair]) -> Pair:
        if id(self) not in done:
            spared = _spared(self.primitive, self.rank) or [()] * len(self.operands)
            pairs = [_part(x, block, a, done) for x, a in zip(self.operands, spared, strict=True)]
            done[id(self)] = first_order.step(self.primitive, pairs, self.parameters, self.history)
        return done[id(self)]

    def force(self) -> None:
        if self.known is None:
            some = self.in_blocks()
            if len(some) == 1:
                self.known = side_by_side(lambda block: self.evaluate(block, {}), some)[0]
            else:
                value, noise = (np.empty(cast(Any, self.shape), np.float32) for _ in range(2))

                def fill(block: Block) -> None:
                    y, sigma = self.evaluate(block, {})
                    part(value, block)[...] = y
                    part(noise, block)[...] = 0 if sigma is None else sigma

                side_by_side(fill, some)
                self.known = value, noise
            self.operands, self.uncut, self.largest = (), set(), self.size


def _spared(primitive: Primitive | None, rank: int) -> list[Sequence[int]] | None:
    """For each operand of a product, the axes that it keeps whole in a block of the result."""
    name = primitive and primitive.name
    return [(-1,), (-2,)] if name == "dot" else [(), (-rank,)] if name == "convolve" else None


def _part(x: _Operand, block: Block, whole: Sequence[int], done: dict[int, Pair]) -> Pair:
    if isinstance(x, Array):
        return part(x.data, block, whole), None
    if x.known is None:
        return x.evaluate(block, done)
    value, noise = x.known
    return part(value, block, whole), None if noise is None else part(noise, block, whole)


class Screen(Reading):
    """Exact steps on exact operands give an `Array`, and other steps an `Estimate`."""

    def emit(
        self, primitive: Primitive, operands: Sequence[Any], parameters: Mapping[str, Any]
    ) -> Tensor:
        rounding, kinds = primitive.rounding, set(map(type, operands))
        if Noisy in kinds or not isinstance(
            rounding, Exact | Rounded | Approximate | Summed | Step
        ):
            raise NoRuleError(_DECLINED)
        dtype, shape = primitive.infer(*operands, **parameters)
        is_folded = all(getattr(x, "settled", False) and x.rank < 2 for x in operands)
        is_exact = isinstance(rounding, Exact | Step) or not dtype.is_float
        if Estimate not in kinds and (is_exact or is_folded):
            y = compute(primitive, operands, parameters)
            if open_elements(primitive, operands, parameters, y) is not None:
                raise NoRuleError(_DECLINED)
            if is_exact or y.settled:
                return y
        if dtype is not FLOAT32 or isinstance(rounding, Step) or None in shape or 0 in shape:
            raise NoRuleError(_DECLINED)
        infer(primitive, operands, parameters)
        return self._deferred(primitive, operands, parameters, shape)

    def _deferred(
        self,
        primitive: Primitive,
        operands: Sequence[Any],
        parameters: Mapping[str, Any],
        shape: Any,
    ) -> Estimate:
        is_product = _spared(primitive, len(shape)) is not None
        by_rows = primitive.elementwise or primitive.name.startswith("reduce_")
        for x in operands:
            if isinstance(x, Estimate) and (not by_rows or x.is_reused or x.depth >= _DEEPEST):
                x.force()
        y = Estimate(primitive, operands, parameters, shape)
        if len(y.history.sources) > _MOST_SOURCES:
            raise NoRuleError(_DECLINED)
        y.bounds = ranges.bounds_of(primitive, operands)
        if by_rows:
            y.uncut.update(axis - y.rank for axis in parameters.get("axes", ()))
        elif primitive.name == "dot":
            y.has_large_weights = (
                math.prod(operands[1].shape) == y.largest and operands[1].rank == 2
            )
        else:
            y.uncut.update(range(is_product - y.rank, 0))
            if not is_product:
                y.force()
        return y

    def inexact(self, tensor: Tensor, relative: Allowance, absolute: Allowance) -> Tensor:
        if not tensor.dtype.is_continuous:
            return tensor
        more = [x() if callable(x) else Array.of(np.array(x)) for x in (relative, absolute)]
        operands: list[Any] = [tensor, *more]
        fits = np.broadcast_shapes(*(x.shape for x in operands)) == tensor.shape
        if tensor.dtype is not FLOAT32 or Noisy in map(type, operands) or not fits:
            raise NoRuleError(_DECLINED)
        return Estimate(None, operands, {}, tensor.shape)

    def bounded(self, tensor: Tensor, bounds: Bounds) -> Tensor:
        if isinstance(tensor, Estimate):
            tensor.bounds = bounds
        return tensor

    def numbers(self, tensor: Tensor) -> Data:
        if type(tensor) is not Array:
            raise NoRuleError(_DECLINED)
        return tensor.data

    def second_answer(self, question: Question) -> bool:
        raise NoRuleError(_DECLINED)


def screened(ours: Value, seen: Any, tolerance: Tolerance) -> Judgement | None:
    """A pass, or None for a value that the lanes must judge."""
    if type(ours) is Array:  # It has no noise, so the lanes would hold just this.
        is_alike = isinstance(seen, np.ndarray) and seen.dtype == ours.data.dtype == np.float32
        if is_alike and ours.dtype is FLOAT32 and np.array_equal(seen, ours.data):
            return Judgement(resolution=_FINEST if seen.any() else None)
        found = compare(ours, seen, LANES, tolerance)
        return None if found.mismatch else found
    if not isinstance(ours, Estimate) or not isinstance(seen, np.ndarray):
        return None
    if seen.dtype != np.float32 or seen.shape != ours.shape:
        return None

    def score(block: Block) -> tuple[float, int, Data, Data]:
        (value, noise), theirs = _part(ours, block, (), {}), part(seen, block)
        scores, noise = first_order.scores(value, noise, theirs)
        worst = float(scores.max())
        if not worst <= SCREEN.outlier_limit or ranges.beyond(ours.bounds, theirs, tolerance):
            raise NoRuleError(_DECLINED)
        failing = np.count_nonzero(scores > SCREEN.threshold) if worst > SCREEN.threshold else 0
        stride = stride_over(value.size, _SAMPLED) if seen.size > _SAMPLED**2 else 1
        return worst, int(failing), value.flat[::stride], noise.flat[::stride]

    try:
        worst, failing, values, noises = zip(*side_by_side(score, ours.in_blocks()), strict=True)
    except NoRuleError:
        return None
    exact, sigma = (np.concatenate(x, dtype=np.float64) for x in (values, noises))
    sample = Elements(exact, sigma * FLOAT32.roundoff, np.zeros(len(exact), bool), np.empty(0))
    resolution = resolution_of(sample, FLOAT32, tolerance)
    # Zeros have no resolution, and may be all that float32 leaves of a value.
    is_fine = resolution is not None and (ours.is_linear or resolution <= policy.SCREEN_COARSEST)
    if is_fine and policy.within_noise(SCREEN, max(worst), sum(failing), seen.size):
        return Judgement(max(worst), resolution)
    return None

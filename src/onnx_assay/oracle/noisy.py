"""The noisy reading: Monte Carlo arithmetic beside the exact value."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, cast

import numpy as np

from onnx_assay.core.answers import Question
from onnx_assay.core.draws import are_pinned
from onnx_assay.core.dtypes import FLOAT16, Data, nearest
from onnx_assay.core.errors import Violation
from onnx_assay.core.primitive import Primitive, compute
from onnx_assay.core.reading import Allowance, Reading
from onnx_assay.core.rounding import (
    Approximate,
    Bounds,
    Drawn,
    Exact,
    Rounded,
    Step,
    Summed,
    Unordered,
)
from onnx_assay.core.tensor import Array, Tensor
from onnx_assay.evaluation import open_elements
from onnx_assay.oracle import allowances, discontinuities, platforms, ranges
from onnx_assay.oracle.lanes import Noise, Noisy, finite_part, is_representable, opened, stored
from onnx_assay.oracle.policy import EXPLODES, Stage
from onnx_assay.oracle.tolerance import Tolerance

_REGROUPED = ("add", "subtract")
_QUOTIENTS = ("divide", "remainder")
_ROUNDED = Rounded()


class NoisyReading(Reading):
    def __init__(self, stage: Stage, tolerance: Tolerance) -> None:
        self.stage = stage
        self.tolerance = tolerance
        self.doubt: str | None = None
        """Why the lanes may not cover every right answer. It is read and reset after each node."""
        self.drew = False
        self.left_open = False
        self.repeatable = True
        """Whether another walk on these inputs is sure to give the same values."""
        self.longest_sum = 1
        self._gains = stage.gains
        self._noise = Noise()

    def emit(
        self, primitive: Primitive, operands: Sequence[Tensor], parameters: Mapping[str, Any]
    ) -> Tensor:
        arrays, rounding = cast("Sequence[Array]", operands), primitive.rounding
        if isinstance(rounding, Rounded):
            # Only sizes must round in our very order of steps, and they have no second axis.
            arrays = [
                Array(x.data, x.dtype) if x.settled and x.rank > 1 and x.dtype.is_float else x
                for x in arrays
            ]
        y = compute(primitive, arrays, parameters)
        unspecified = self._unspecified(primitive, arrays, parameters, y)
        if not isinstance(rounding, Exact) and (self.stage.thorough or self.tolerance.precision):
            arrays = arrays if y.settled and not self.tolerance.precision else self._blur(arrays)
        noisy = [operand for operand in arrays if isinstance(operand, Noisy)]
        if not noisy and unspecified is None and not isinstance(rounding, Unordered):
            rounds = y.dtype.is_float and not isinstance(rounding, Exact | Step)
            if not rounds or (y.settled and not self.tolerance.narrows(y.dtype)):
                return y
        if any(operand.unordered is not None for operand in noisy):
            self.doubt = "it reads values whose order the standard leaves open"
        representable = all(map(is_representable, noisy))
        lanes = self._lanes(primitive, arrays, parameters, y) if noisy else []
        picked = any(operand.picked for operand in noisy)
        if lanes and (not y.dtype.is_continuous or isinstance(rounding, Step)):
            if all(np.array_equal(lane, y.data) for lane in lanes):
                lanes, representable, picked = [], True, False
            else:
                # Each lane now holds one whole choice, with no rounding left in it.
                representable, picked = (
                    primitive.name != "remainder",
                    picked or rounding == Step("order"),
                )
        error, platform = None, self.tolerance.platform
        if y.dtype.is_float and not isinstance(rounding, Exact | Step | Unordered):
            lanes, error = self._round(primitive, arrays, parameters, y, lanes, representable)
            if primitive.name in platform.bounds and y.dtype.bits <= 32:
                error = partial(self._with_promised, error, primitive, arrays, y)
        if unspecified is not None:
            self.left_open, representable = True, False
            lanes = opened(lanes or self._copies(y), unspecified, y.dtype)
        if lanes and self.stage.thorough and primitive.name in _QUOTIENTS:
            lanes = self._by_zero(arrays[1], y, lanes)
        axis = parameters["axis"] if isinstance(rounding, Unordered) else None
        if not lanes and error is None and axis is None:
            return Array(y.data, y.dtype)
        biased = isinstance(rounding, Approximate)
        result = Noisy(
            y,
            lanes,
            error,
            biased=biased,
            from_representable=representable,
            picked=picked,
            unordered=axis,
        )
        if primitive.name not in platform.overshoots:
            result.bounds = ranges.bounds_of(primitive, arrays)
        if lanes and not representable and rounding == _ROUNDED and not self.stage.thorough:
            # Lanes of the declared type have just been rounded for real, which is nearly enough.
            result.drawn = y.dtype.bits >= 32 and not self.tolerance.precision
        return result

    def numbers(self, tensor: Tensor) -> Data:
        strict = tensor.lanes[: self.stage.strict] if isinstance(tensor, Noisy) else ()
        data = super().numbers(tensor)
        if not is_representable(cast(Array, tensor)) or not all(
            np.array_equal(x, data) for x in strict
        ):
            self.doubt = "rounding noise reaches a size, an index or a condition"
        return data

    def inexact(self, tensor: Tensor, relative: Allowance, absolute: Allowance) -> Tensor:
        y = cast(Array, tensor)
        if not y.dtype.is_continuous:
            return y
        with Reading().active():
            more, floor = (
                finite_part(np.abs(cast(Array, item()).data)) if callable(item) else item
                for item in (relative, absolute)
            )
        extra = partial(allowances.scaled, Array(y.data, y.dtype), more, floor, self.tolerance)
        if not isinstance(y, Noisy):
            return Noisy(y, (), extra, biased=True)
        if y.drawn or y.error is None:
            return Noisy(y, y.lanes, extra, biased=True, picked=y.picked)
        return Noisy(y, y.lanes, finite_part(extra()) + y.error, biased=True, picked=y.picked)

    def bounded(self, tensor: Tensor, bounds: Bounds) -> Tensor:
        if isinstance(tensor, Noisy):
            tensor.bounds = bounds
        return tensor

    def second_answer(self, question: Question) -> bool:
        self.repeatable = False
        return super().second_answer(question)

    def lanes_of(self, tensor: Array) -> Sequence[Data]:
        """The lanes, with the error of the last step drawn into them."""
        if not isinstance(tensor, Noisy):
            return self._copies(tensor)
        if not tensor.drawn:
            error, tensor.drawn = tensor.error, True
            if error is not None and not tensor.representable:
                tensor.lanes = self._draw(tensor, error)
        return tensor.lanes or self._copies(tensor)

    def _unspecified(
        self,
        primitive: Primitive,
        operands: Sequence[Array],
        parameters: Mapping[str, Any],
        y: Array,
    ) -> Data | None:
        """The elements that the standard or the platform leaves open."""
        where = open_elements(primitive, operands, parameters, y)
        if self.tolerance.platform.assumes_finite and not y.settled:
            more = platforms.indeterminate(primitive, [x.data for x in operands], y.data)
            if more is not None:
                return more if where is None else np.asarray(where | more)
        return where

    def _with_promised(
        self,
        usual: Data | Callable[[], Data] | None,
        primitive: Primitive,
        operands: Sequence[Array],
        y: Array,
    ) -> Data:
        promised = allowances.promised(primitive, [x.data for x in operands], y, self.tolerance)
        own = usual() if callable(usual) else usual
        return np.asarray(np.maximum(finite_part(promised), 0 if own is None else own))

    def _copies(self, tensor: Array) -> list[Data]:
        return [stored(tensor)] * len(self._gains)

    def _draw(self, tensor: Noisy, error: Data) -> list[Data]:
        lanes, highest = [], self.tolerance.highest(tensor.dtype)
        narrow = highest < np.finfo(tensor.dtype.storage).max
        signs = self._noise.signs(len(self._gains))
        for index, lane in enumerate(tensor.lanes or self._copies(tensor)):
            noise = self._noise.normal(tensor.data.shape, biased=tensor.biased)
            moved = np.asarray(error * noise, tensor.dtype.storage)
            if self._gains[index] != 1:
                moved *= self._gains[index]
            (np.add if signs[index] > 0 else np.subtract)(lane, moved, out=moved)
            if narrow and index % 2:  # The other lanes stand for kernels that keep a wider type.
                moved = np.where(np.abs(moved) > highest, moved * np.inf, moved)
            lanes.append(moved)
        return lanes

    def _blur(self, operands: Sequence[Array]) -> list[Array]:
        """Add what stored values lose as a kernel reads them: digits, or a subnormal as a whole."""
        blurred = list(operands)
        for index, x in enumerate(operands):
            if x.dtype.is_continuous and not isinstance(x, Noisy):
                size = np.abs(x.data)
                lost = size * (size < np.finfo(x.dtype.storage).tiny)
                narrow = self.tolerance.precision
                if narrow and self.tolerance.narrows(x.dtype):
                    lost = lost + np.abs(nearest(x.data, narrow) - x.data)
                    # Converters round a tiny weight up, so that it does not become 0.
                    lost = lost + 2 * narrow.underflow * ((size > 0) & (size < narrow.underflow))
                if lost.any():
                    blurred[index] = Noisy(x, (), finite_part(lost.astype(x.dtype.storage)))
        return blurred

    def _lanes(
        self,
        primitive: Primitive,
        operands: Sequence[Array],
        parameters: Mapping[str, Any],
        y: Array,
    ) -> list[Data]:
        """The primitive applied in each lane. Empty where no operand has any noise."""
        if all(is_representable(x) and not getattr(x, "lanes", ()) for x in operands):
            return []
        columns = self._operand_lanes(primitive, operands, parameters)
        try:
            lanes = [
                np.asarray(primitive.compute(*row, **parameters), y.dtype.storage)
                for row in zip(*columns, strict=True)
            ]
        except Violation:
            return opened(self._copies(y), np.array(True), y.dtype)
        if any(lane.shape != y.data.shape for lane in lanes):
            self.doubt = "rounding noise reaches a size"
            return []
        return lanes

    def _operand_lanes(
        self, primitive: Primitive, operands: Sequence[Array], parameters: Mapping[str, Any]
    ) -> list[Sequence[Data]]:
        rounding = primitive.rounding
        explodes = self.stage.thorough and isinstance(rounding, Approximate) and rounding.explosive
        if not explodes and not isinstance(rounding, Step):
            return [self.lanes_of(x) for x in operands]
        at = rounding.at if isinstance(rounding, Step) else "level"
        columns, total = [], np.zeros(())
        for position, x in enumerate(operands):
            if not x.dtype.is_continuous or is_representable(x):
                strict = self.lanes_of(x)[: self.stage.strict]
                columns.append([*strict, *strict[: self.stage.loose]])
                continue
            reach = discontinuities.reach_of(x, self.stage)
            total = total + reach
            if explodes:
                reach = np.where(reach > EXPLODES, reach, np.nan)
            own = self._copies(x) if np.isfinite(reach).all() else self.lanes_of(x)
            first = discontinuities.first_direction(x, position, at, parameters)
            columns.append(discontinuities.pushed(x, reach, own, first, self._noise))
        if at == "meet" and total.any():
            discontinuities.met(operands[0], operands[1], total, columns)
        return list(columns)

    def _round(
        self,
        primitive: Primitive,
        operands: Sequence[Array],
        parameters: Mapping[str, Any],
        y: Array,
        lanes: list[Data],
        representable: bool,
    ) -> tuple[list[Data], Data | Callable[[], Data] | None]:
        """The lanes with what this step adds to them at once, and the error still to be drawn."""
        tolerance, arrays = self.tolerance, [x.data for x in operands]
        match primitive.rounding:
            case Rounded(narrows=True):
                return self._narrow(operands[0], y, lanes, representable)
            case Rounded():
                if self.stage.loose and primitive.name in _REGROUPED:
                    # (a + b)·c may run as a·c + b·c, and (a + b) + c as a + (b + c).
                    size = tolerance.roundoff(y.dtype) * np.hypot(*arrays, dtype=np.float64)
                    lanes = self._loosen(y, lanes, size)
                return lanes, partial(
                    allowances.rounded, y, tolerance, from_representable=representable
                )
            case Approximate(relative=relative, absolute=absolute, explosive=explosive):
                if explosive and self.stage.thorough:
                    lanes = self._clamp(arrays[0], y, lanes or self._copies(y))

                def error() -> Data:
                    factor = relative(*arrays, **parameters) if callable(relative) else relative
                    return allowances.scaled(y, factor, absolute, tolerance)

                return lanes, error
            case Summed():
                return self._sum(primitive, arrays, parameters, y, lanes, representable)
            case Drawn(deviation=deviation):
                self.repeatable = False
                if are_pinned():
                    return lanes, partial(
                        allowances.rounded, y, tolerance, from_representable=False
                    )
                self.drew = True
                return lanes, np.array(deviation, y.dtype.storage)
        return lanes, None

    def _narrow(
        self, x: Array, y: Array, lanes: list[Data], representable: bool
    ) -> tuple[list[Data], Data | Callable[[], Data]]:
        """A kernel may go on with the wide value, even where the narrow one is infinite or 0."""
        if y.data.size and np.isinf(y.data).any():
            wide = self.lanes_of(x)
            lanes = [
                lane if index % 2 else wide[index].astype(lane.dtype)
                for index, lane in enumerate(lanes or self._copies(y))
            ]
        if representable and not self.tolerance.narrows(y.dtype):
            return lanes, finite_part(np.abs(x.data - y.data).astype(y.dtype.storage))

        def error() -> Data:
            own = allowances.rounded(y, self.tolerance, from_representable=representable)
            return np.where(y.data == 0, np.abs(x.data).astype(own.dtype), own)

        return lanes, error

    def _by_zero(self, divisor: Array, y: Array, lanes: list[Data]) -> list[Data]:
        """A divisor within noise of 0 may be just 0 in a kernel, which a lane hardly ever is."""
        if not y.dtype.is_continuous or is_representable(divisor):
            return lanes
        near = np.abs(divisor.data) < discontinuities.reach_of(divisor, self.stage)
        return opened(lanes, near, y.dtype) if near.any() else lanes

    def _clamp(self, x: Data, y: Array, lanes: list[Data]) -> list[Data]:
        """Exponentials clamp their operand, so they stop short of 0 and may overflow early."""
        highest, tiny = self.tolerance.highest(y.dtype), np.finfo(y.dtype.storage).tiny
        huge = np.isfinite(x) & (np.abs(y.data) > highest / 2)
        small = (x < 0) & (np.abs(y.data) < tiny)
        ends = [(highest / 2, tiny), (np.inf, 0.0)]
        return [
            np.select(
                [huge, small], [np.sign(y.data) * ends[index % 2][0], ends[index % 2][1]], lane
            ).astype(lane.dtype)
            for index, lane in enumerate(lanes)
        ]

    def _loosen(self, y: Array, lanes: list[Data], size: Data) -> list[Data]:
        lanes, size = lanes or self._copies(y), finite_part(size)
        # Signs, not normal draws: the few loose lanes must not all come out small.
        loose = [
            np.asarray(lane + size * np.sign(self._noise.normal(lane.shape)), lane.dtype)
            for lane in lanes[self.stage.strict :]
        ]
        return [*lanes[: self.stage.strict], *loose]

    def _sum(
        self,
        primitive: Primitive,
        arrays: list[Data],
        parameters: Mapping[str, Any],
        y: Array,
        lanes: list[Data],
        representable: bool,
    ) -> tuple[list[Data], Data | Callable[[], Data] | None]:
        count = cast(Summed, primitive.rounding).count(*arrays, **parameters)
        self.longest_sum = max(self.longest_sum, count)
        arguments = primitive, arrays, parameters, y, self.tolerance
        error = partial(allowances.summed, *arguments, self.stage)
        narrowest = allowances.narrowest(y.dtype, self.tolerance)
        if allowances.runs_in_tf32(primitive, y.dtype, self.tolerance):
            narrowest = FLOAT16  # It has as many digits.
        plain = cast(Summed, primitive.rounding).squares is None
        if representable and plain and allowances.is_whole_sum(arrays, count, narrowest):
            # Exact in any order, unless a later scale is moved ahead of the sum.
            return self._loosen(y, lanes, error()) if self.stage.loose else lanes, None
        if not self.stage.sums_in_order:
            return lanes, error
        real, implied = allowances.in_order(*arguments)
        real = np.where(np.isfinite(y.data), real, 0)
        moves = zip(self._noise.signs(len(self._gains)), self._gains, strict=True)
        lanes = [
            np.asarray(lane + sign * gain * real, lane.dtype)
            for lane, (sign, gain) in zip(lanes or self._copies(y), moves, strict=True)
        ]
        return lanes, finite_part(np.maximum(error(), implied).astype(y.dtype.storage))

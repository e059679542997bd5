"""Comparing one value that a subject gave with ours and its lanes."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, cast

import numpy as np

from onnx_assay.core.dtypes import STRING, Data, DType, dtype_of
from onnx_assay.core.sizes import shape_text
from onnx_assay.core.tensor import Array, Maybe, Table, TensorList, Value
from onnx_assay.oracle.findings import Judgement, Mismatch
from onnx_assay.oracle.lanes import Noisy, finite_part, stored
from onnx_assay.oracle.policy import MARGINAL, Stage, within_noise
from onnx_assay.oracle.ranges import out_of_range
from onnx_assay.oracle.scoring import (
    Elements,
    elements_of,
    resolution_of,
    scores,
    stride_over,
    unequal,
)
from onnx_assay.oracle.tolerance import Tolerance

_SAMPLE = 4096  # Elements from which a resolution is estimated.
_BLOCK = 2**16  # Elements scored at once, which bounds the memory for their lanes.


class _Misfit(Exception):
    def __init__(self, symptom: str, place: str, seen: object, expected: object) -> None:
        self.mismatch = Mismatch(symptom, place, str(seen), str(expected))


def compare(
    value: Value, seen: Any, stage: Stage, tolerance: Tolerance, *, in_full: bool = True
) -> Judgement:
    """Without `in_full`, a tensor whose sample is far off is described by that sample alone."""
    seen = tolerance.as_declared(seen, value)
    try:
        pairs = list(_tensors(value, seen, ""))
    except _Misfit as misfit:
        return Judgement(math.inf, mismatch=misfit.mismatch)
    with np.errstate(all="ignore"):
        parts = [_within_range(*pair, stage, tolerance, in_full) for pair in pairs]
    if len(parts) == 1:
        return parts[0]
    resolutions = [part.resolution for part in parts if part.resolution is not None]
    worst = max(parts, key=lambda part: part.score, default=Judgement())
    typical = float(np.median(resolutions)) if resolutions else None
    return replace(worst, resolution=typical, excused=sum(part.excused for part in parts))


def _tensors(value: Value, seen: Any, place: str) -> Iterator[tuple[Array, Data, str]]:
    """Pair up the tensors inside two values of one structure."""
    if isinstance(value, Maybe):
        if value.content is not None:
            yield from _tensors(value.content, seen, place)
        elif seen is not None:
            raise _Misfit("shape", place, _kind(seen), "an empty optional")
    elif isinstance(value, TensorList):
        if not isinstance(seen, list | tuple) or len(seen) != len(value.items):
            raise _Misfit("shape", place, _kind(seen), f"a sequence of {len(value.items)}")
        for index, (item, other) in enumerate(zip(value.items, seen, strict=True)):
            yield from _tensors(item, other, f"{place}[{index}]")
    elif isinstance(value, Table):
        keys = cast(Array, value.keys).data.tolist()
        if not isinstance(seen, Mapping) or set(seen) != set(keys):
            raise _Misfit("shape", place, _kind(seen), f"a map with the keys {keys}")
        # A map's values arrive as Python numbers, which have no width.
        held = np.array([np.asarray(seen[key]).item() for key in keys], value.values.dtype.numpy)
        yield from _tensors(value.values, held, f"{place}.values")
    else:
        if not isinstance(seen, np.ndarray | np.generic):
            raise _Misfit("shape", place, _kind(seen), f"a tensor {value}")
        if _type_of(seen) is not value.dtype:
            raise _Misfit("dtype", place, _type_of(seen) or seen.dtype, value.dtype)
        if seen.shape != value.shape:
            raise _Misfit("shape", place, shape_text(seen.shape), shape_text(value.shape))
        yield cast(Array, value), np.asarray(seen, value.dtype.storage), place


def _type_of(seen: Data | np.generic) -> DType | None:
    try:
        return dtype_of(seen.dtype)
    except KeyError:
        return None


def _kind(seen: Any) -> str:
    if isinstance(seen, list | tuple):
        return f"a sequence of {len(seen)}"
    if isinstance(seen, Mapping):
        return f"a map with the keys {list(seen)}"
    if isinstance(seen, np.ndarray):
        return f"a tensor {seen.dtype}{shape_text(seen.shape)}"
    return "empty" if seen is None else f"a {type(seen).__name__}"


def _within_range(
    tensor: Array, seen: Data, place: str, stage: Stage, tolerance: Tolerance, in_full: bool
) -> Judgement:
    """An element that noise would excuse is still wrong outside its function's range."""
    found = _compare_tensor(tensor, seen, place, stage, tolerance, in_full)
    outside = out_of_range(tensor, seen, tolerance)
    if outside is None:
        return found
    wrong, bound = outside
    there = elements_of(tensor, wrong[:1], stage, tolerance)
    mismatch = _describe(tensor, seen, place, int(wrong[0]), wrong, there, stage)
    return replace(found, score=math.inf, mismatch=replace(mismatch, allowed=None, bound=bound))


def _compare_tensor(
    tensor: Array, seen: Data, place: str, stage: Stage, tolerance: Tolerance, in_full: bool
) -> Judgement:
    if isinstance(tensor, Noisy) and tensor.unordered is not None:
        tensor, seen = _sorted(tensor, tensor.unordered), np.sort(seen, tensor.unordered)
    size, continuous = seen.size, tensor.dtype.is_continuous
    stride = stride_over(size, size // _SAMPLE + 1)
    sample = np.arange(0, size, stride)
    suspects = _suspects(tensor, seen, stage, tolerance)
    if not len(suspects) and not isinstance(tensor, Noisy) and not continuous:
        return Judgement(resolution=0.0 if size else None)
    score, found = scores(tensor, seen, sample, stage, tolerance)
    if stride == 1:
        blocks = [(suspects, score[suspects], found.open[suspects])]
    elif not in_full and score.max() > MARGINAL:
        blocks = [(sample, score, np.zeros(0, bool))]
    else:
        blocks = []
        for start in range(0, len(suspects), _BLOCK):
            places = suspects[start : start + _BLOCK]
            some, held = scores(tensor, seen, places, stage, tolerance)
            blocks.append((places, some, held.open))
    resolution = resolution_of(found, tensor.dtype, tolerance)
    worst = max([float(score.max(initial=0)), *(float(z.max(initial=0)) for _, z, _ in blocks)])
    excused = sum(int(unbounded.sum()) for _, _, unbounded in blocks)
    wrong = np.concatenate([sample[:0], *(places[z > stage.threshold] for places, z, _ in blocks)])
    if within_noise(stage, worst, len(wrong), size):
        return Judgement(worst, resolution, excused)
    first = next(places[z == worst][:1] for places, z, _ in blocks if (z == worst).any())
    there = elements_of(tensor, first, stage, tolerance)
    mismatch = _describe(tensor, seen, place, int(first[0]), wrong, there, stage)
    return Judgement(worst, resolution, excused, mismatch)


def _suspects(tensor: Array, seen: Data, stage: Stage, tolerance: Tolerance) -> Data:
    """The places that the last step's own error does not already account for."""
    if not tensor.dtype.is_continuous:
        return np.flatnonzero(unequal(seen, tensor.data))
    exact = stored(tensor)
    # Infinity is never let through here, since it may stand for a finite value.
    gap = np.asarray(seen - exact)
    if not gap.any():
        return np.empty(0, np.intp)
    allowed = tensor.error if isinstance(tensor, Noisy) else None
    if allowed is None:
        allowed = finite_part(np.abs(exact) * tolerance.roundoff(tensor.dtype))
    np.abs(gap, out=gap)
    gap /= stage.threshold - 2  # Two units are held back for having rounded the exact value.
    near = np.flatnonzero(~(gap <= allowed))
    return near[unequal(seen.flat[near], tensor.data.flat[near])]


def _sorted(tensor: Noisy, axis: int) -> Noisy:
    exact = Array(np.sort(tensor.data, axis), tensor.dtype)
    lanes = [np.sort(lane, axis) for lane in tensor.lanes]
    if tensor.picked:  # One other choice shifts every later element of its row.
        moved = np.any([unequal(lane, exact.data) for lane in lanes], axis=0)
        if tensor.dtype.is_integer:
            row = moved.any(axis, keepdims=True)
            lanes[0] = np.where(row, exact.data + 1, lanes[0])
    return Noisy(exact, lanes, picked=tensor.picked)


def _describe(
    tensor: Array, seen: Data, place: str, at: int, wrong: Data, there: Elements, stage: Stage
) -> Mismatch:
    index = tuple(int(i) for i in np.unravel_index(at, seen.shape))
    mask = np.zeros(seen.size, bool)
    mask[wrong] = True
    allowed = stage.threshold * float(there.sigma[0]) if tensor.dtype.is_continuous else None
    texts = _apart(seen[index], tensor.data[index], tensor.dtype)
    place += shape_text(index) if index else ""
    return Mismatch(
        "value", place, *texts, allowed, len(wrong), seen.size, mask.reshape(seen.shape)
    )


def _apart(seen: Any, expected: Any, dtype: DType) -> tuple[str, str]:
    """Two elements, with enough digits to see how they differ."""
    if dtype is STRING:
        return repr(seen), repr(expected)
    if not dtype.is_float:
        return str(seen), str(expected)
    gap = abs(float(seen) - float(expected)) / max(abs(float(expected)), 1e-300)
    digits = min(17, 3 + math.ceil(-math.log10(gap))) if 0 < gap < 1 else 3
    return f"{seen:.{digits}g}", f"{expected:.{digits}g}"

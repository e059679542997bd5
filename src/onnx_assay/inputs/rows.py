"""Trials with one sample for each thing that a node lists: a key, or a node of a decision tree."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from onnx_assay.core.dtypes import Data, dtype_of
from onnx_assay.inputs.moves import Bounds, grid_of
from onnx_assay.inputs.probing import Inputs, Probe, probe
from onnx_assay.inputs.solving import crossings
from onnx_assay.inputs.thresholds import Recorder, Threshold
from onnx_assay.inputs.trial import fitted
from onnx_assay.operators import Plan

_MOST_ELEMENTS = 2**21  # In the rows of one node.
_BATCH = 2048  # Samples in a trial whose batch may have any size.
_MOST_TRIALS = 16  # For one list.


def key_rows(inputs: Inputs, name: str, keys: Sequence[Any]) -> Inputs:
    old = inputs[name]
    column = np.array(keys, old.dtype).reshape(-1, *[1] * (old.ndim - 1))
    rows = np.broadcast_to(column, (len(keys), *old.shape[1:])).copy()
    return {**_repeated(inputs, old.shape[:1], len(keys)), name: rows}


def rule_rows(
    plans: Sequence[Plan], inputs: Inputs, bounds: Bounds, probes: Sequence[Probe]
) -> Iterator[tuple[Inputs, Threshold]]:
    """Inputs at which a node's operand holds the rows that its rule names, and their neighbours."""
    for plan, found in zip(plans, probes, strict=True):
        for threshold, (operand, make) in found.rule_rows.items():
            for rows in make():
                rows = rows[:: -(-rows.size // _MOST_ELEMENTS) or 1]
                cone = plan.leading_to([threshold.step])
                start = _repeated(inputs, operand.shape[:1], len(rows))
                batched = [name for name, x in start.items() if x is not inputs[name]]
                variants = len(rows) and _reaching(cone, start, batched, bounds, threshold, rows)
                if variants:
                    joined = {
                        name: np.concatenate([x[name] for x in variants]) for name in variants[0]
                    }
                    yield {**start, **joined}, threshold


def in_batches(
    plans: Sequence[Plan], rows: Inputs, like: Inputs, *, free: bool
) -> Iterator[Inputs]:
    """The samples in trials, those first on which two models differ. `free` batches may grow."""
    varied = [name for name in rows if np.shape(rows[name]) != np.shape(like[name])] or [
        name for name in rows if rows[name] is not like[name]
    ]
    if not varied:
        return
    count, sample = len(rows[varied[0]]), like[varied[0]]
    size = min(count, _BATCH) if free and sample.ndim else len(np.atleast_1d(sample))
    order = np.arange(count)
    if count > size * _MOST_TRIALS or (count > size and len(plans) > 1):
        order = _telling_first(plans, rows, varied, count)
    for start in range(0, min(count, size * _MOST_TRIALS), max(size, 1)):
        some = np.resize(order[start : start + size], size)
        batch = {name: rows[name][some if sample.ndim else some[0], ...] for name in varied}
        yield {**like, **batch}


def _telling_first(plans: Sequence[Plan], rows: Inputs, varied: list[str], count: int) -> Data:
    differs = np.zeros(count, bool)
    for start in range(0, count if len(plans) > 1 else 0, _BATCH):
        some = slice(start, start + _BATCH)
        batch = {**rows, **{name: rows[name][some] for name in varied}}
        first, second = (probe(plan, fitted(batch, plan)).outputs for plan in plans[-2:])
        for name, a in first.items():
            b = second.get(name, a)
            if a.shape == b.shape and a.shape[:1] == differs[some].shape:
                differs[some] |= ((a != b) & (a == a)).reshape(len(a), -1).any(axis=1)
    shuffled = np.random.default_rng(0).permutation(count)
    return shuffled[np.argsort(~differs[shuffled], kind="stable")]


def _repeated(inputs: Inputs, batch: tuple[int, ...], count: int) -> dict[str, Any]:
    """With `count` samples in each input that has this batch. The oracle takes any batch."""
    return {
        name: np.resize(value, (count, *value.shape[1:]))
        if isinstance(value, np.ndarray) and batch and value.shape[:1] == batch
        else value
        for name, value in inputs.items()
    }


def _reaching(
    plan: Plan, inputs: Inputs, batched: list[str], bounds: Bounds, threshold: Threshold, rows: Data
) -> list[dict[str, Data]]:
    """Each input is solved for on its own, where each of its elements decides one of the rows'."""
    variants = [{name: inputs[name] for name in batched} for _ in range(3)]
    solved = False
    for name in (name for name in batched if name in bounds):
        old, dtype = inputs[name], dtype_of(inputs[name].dtype)
        margins = partial(_margins, plan, inputs, name, threshold, np.nan_to_num(rows))
        grid = grid_of(dtype, bounds[name])
        scans = [margins(..., np.asarray(point)) for point in grid]
        known = [scan for scan in scans if scan is not None]
        moved = np.any([scan != known[0] for scan in known], axis=0) if known else np.zeros(0, bool)
        if moved.sum() != old.size or not old.size:
            continue
        values = np.array([np.full(old.size, np.nan) if x is None else x[moved] for x in scans])
        with np.errstate(all="ignore"):
            found = crossings(partial(margins, moved), grid, values, dtype)[2:5]
        for variant, positions in zip(variants, found, strict=False):
            if dtype.is_float:
                positions = np.where(np.isnan(rows[moved]), np.nan, positions)
            variant[name] = np.clip(positions, *bounds[name]).reshape(old.shape).astype(old.dtype)
            solved = True
    return variants if solved else []


def _margins(
    plan: Plan, inputs: Mapping[str, Any], name: str, at: Threshold, rows: Data, where: Any, x: Data
) -> Data | None:
    old = inputs[name]
    moved = {**inputs, name: np.resize(x, old.shape).astype(old.dtype)}
    found = probe(plan, fitted(moved, plan), recorder=Recorder()).rule_rows.get(at)
    return None if found is None or found[0].shape != rows.shape else (found[0] - rows)[where]

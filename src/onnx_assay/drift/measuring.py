"""Measuring the drift between two models on some trials."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from onnx_assay.core.dtypes import DType
from onnx_assay.core.errors import NoRuleError
from onnx_assay.core.tensor import Array
from onnx_assay.drift.advice import advise
from onnx_assay.drift.figures import Drift, Layer, Sums, decibels
from onnx_assay.drift.pairing import Pairing, every_value
from onnx_assay.drift.ranking import constant_hazards, effects, forced
from onnx_assay.evaluation import exact_outputs, run_as_declared
from onnx_assay.inputs import fitted
from onnx_assay.inputs.probing import probe
from onnx_assay.operators import Plan

_WORK = 12_000_000_000  # For the walks of one ranking, in the units of `Probe.work`.
_UNLIKE = 100  # A layer that alone would add this many times the whole error is no true match.


def measure(
    before: Plan,
    after: Plan,
    trials: Sequence[Mapping[str, Any]],
    narrow: DType | None,
    min_snr: float | None,
    progress: Callable[[str], None],
) -> Drift:
    """`narrow` is None for a quantised model. Layers are ranked on the trial that drifts most."""
    with np.errstate(all="ignore"):
        sums: dict[str, Sums] = {}
        cases, noises = [], []
        for inputs in trials:
            right = exact_outputs(before, inputs)
            run = run_as_declared(after, fitted(inputs, after))
            seen = run.outputs
            if right.keys() - seen.keys():
                raise NoRuleError(next(iter(run.gaps.values())))
            pairs = {name: _arrays(right[name], seen[name]) for name in right}
            for name, pair in pairs.items():
                sums.setdefault(name, Sums()).add(*pair)
            noises.append(sum(Sums().add(*pair).relative_noise for pair in pairs.values()))
            arrays = {n: Array.of(x) for n, x in right.items() if isinstance(x, np.ndarray)}
            cases.append((inputs, arrays))
        progress("ranking layers")
        inputs = trials[noises.index(max(noises))]
        walks = min(max(_WORK // max(probe(before, inputs, sketch=True).work, 1), 18), 400)
        drift = Drift(
            str(narrow or "quantised"),
            tuple(total.figures(name) for name, total in sums.items()),
            min_snr=min_snr,
        )
        return _explained(drift, before, after, inputs, max(noises), cases, narrow, walks, progress)


def _arrays(right: Any, seen: Any) -> tuple[Any, Any]:
    """Two values as arrays that numpy computes in. Another shape is as wrong as can be."""
    a, b = _joined(right), _joined(seen)
    return (a, b) if a.shape == b.shape else (np.ones(1), np.full(1, np.inf))


def _joined(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return Array.of(value).data
    if isinstance(value, dict):
        return np.array(list(value.values()))
    parts = [_joined(item) for item in value or ()]
    if len({part.shape for part in parts}) == 1:
        return np.stack(parts)
    return np.concatenate([np.zeros(0), *(part.ravel() for part in parts)])


def _explained(
    drift: Drift,
    before: Plan,
    after: Plan,
    inputs: Mapping[str, Any],
    noise: float,
    cases: list[Any],
    narrow: DType | None,
    walks: int,
    progress: Callable[[str], None],
) -> Drift:
    right, seen = every_value(before, inputs), every_value(after, fitted(inputs, after))
    types = {name: value.dtype for name, value in right.items()}
    types |= {name: before.initializer(name).dtype for name in before.initializers}
    unlike: set[str] = set()
    for _ in range(3):
        pairing = Pairing(before, after, types, unlike)
        found = forced(pairing, inputs, right, seen)
        added = effects(pairing, inputs, right, found, walks)
        gross = (name for name in added if found.noise[name] > 0.01 and name not in before.outputs)
        misleading = {name for name in gross if added[name][0] > _UNLIKE * noise}
        if not misleading:
            break
        unlike |= misleading
    # Of several that overflow, the earliest is the cause of the others.
    ranked = sorted(
        (name for name in pairing.partners if name in added), key=lambda n: -added[n][0]
    )
    layers = tuple(_layers(pairing, right, seen, ranked, added))
    advice = None
    if drift.min_snr is not None and drift.snr < drift.min_snr:
        progress("choosing nodes to keep")
        advice = advise(pairing, cases, ranked, narrow, drift.min_snr, walks // len(cases))
    hazards = tuple(dict.fromkeys([*found.hazards, *constant_hazards(pairing)]))
    hazards = tuple(sorted(hazards, key=lambda hazard: hazard.kind != "overflow"))
    return Drift(drift.kind, drift.outputs, layers, hazards, drift.min_snr, advice)


def _layers(
    pairing: Pairing,
    right: Mapping[str, Array],
    seen: Mapping[str, Array],
    ranked: list[str],
    added: Mapping[str, tuple[float, bool]],
) -> Iterator[Layer]:
    total = sum(effect for effect, _ in added.values())
    endless = [name for name in ranked if added[name][0] == math.inf]
    for name in [*ranked, *(name for name in pairing.partners if name not in added)]:
        exact, other = right.get(name), seen.get(pairing.partners[name].read)
        if exact is None or other is None or exact.shape != other.shape:
            continue
        if name in added or (exact.dtype.is_continuous and not exact.settled):
            effect, estimated = added.get(name, (0.0, False))
            share = (
                (name in endless) / len(endless) if endless else effect / total if total else 0.0
            )
            steps = pairing.steps_of(name)
            steps = [step for step in steps if step.node.op_type != "Constant"] or steps
            nodes = tuple(step.label for step in steps) or (f"the input {name!r}",)
            figures = Sums().add(exact.data, other.data).figures(name)
            yield Layer(figures, nodes, decibels(effect), share, estimated)

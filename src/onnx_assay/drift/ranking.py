"""What each layer adds to the outputs' error, apart from what it inherits."""

import heapq
import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from onnx_assay.core.dtypes import Data, DType
from onnx_assay.core.tensor import Array
from onnx_assay.drift.figures import Hazard, Sums
from onnx_assay.drift.pairing import Pairing, walked
from onnx_assay.evaluation import feeds_of
from onnx_assay.inputs import fitted
from onnx_assay.operators import NodeError
from onnx_assay.oracle.scoring import root_mean_square

_NEGLIGIBLE = 1e-12  # A relative noise that float32's own rounding makes.
_OFTEN = 0.01  # Of a tensor's elements, before a clipping is worth naming.


@dataclass(frozen=True)
class Forced:
    """The second model's layers, each run on the first model's values."""

    values: dict[str, Data]
    """Of the layers that are imprecise."""
    noise: dict[str, float]
    hazards: list[Hazard]


def forced(
    pairing: Pairing,
    inputs: Mapping[str, Any],
    right: Mapping[str, Array],
    seen: Mapping[str, Array],
) -> Forced:
    """`right` and `seen` are the values of each model when it runs by itself."""
    after, found = pairing.after, Forced({}, {}, [])
    layers = {partner.read: name for name, partner in pairing.partners.items() if name in right}
    wanted = {name for p in pairing.partners.values() if p.scale for name in (p.made, p.scale)}
    feeds = feeds_of(after, fitted(inputs, after))
    held = {name: value for name, value in feeds.items() if isinstance(value, Array)}

    def force(name: str, exact: Array, rounded: Array) -> Array:
        if name in wanted:
            held[name] = rounded
        layer = layers.get(name)
        if layer is None or not rounded.dtype.is_continuous or right[layer].shape != rounded.shape:
            return rounded
        noise = Sums().add(right[layer].data.ravel(), rounded.data.ravel()).relative_noise
        if noise > _NEGLIGIBLE and not right[layer].dtype.is_integer:
            found.values[layer], found.noise[layer] = rounded.data, noise
            found.hazards.extend(
                _hazards(pairing, layer, exact, rounded, held, seen, right[layer].data)
            )
        return Array(right[layer].data, rounded.dtype, rounded.settled)

    walked(after, feeds, force)
    return found


def _hazards(
    pairing: Pairing,
    layer: str,
    exact: Array,
    rounded: Array,
    held: Mapping[str, Array],
    seen: Mapping[str, Array],
    right: Data,
) -> Iterator[Hazard]:
    partner, after, dtype = pairing.partners[layer], pairing.after, rounded.dtype
    step = pairing.before.producers.get(layer)
    node = step.label if step else f"the input {layer!r}"
    size, largest = np.abs(right), np.abs(rounded.data).max()
    real = seen.get(partner.read, rounded).data
    if (np.isinf(rounded.data) & np.isfinite(right)).any() and not np.isfinite(real).all():
        peak = size[np.isfinite(size)].max()
        yield Hazard(
            "overflow", node, f"it reaches {peak:.3g}, and {dtype} ends at {dtype.highest:.5g}"
        )
    elif largest == dtype.highest < size.max():
        yield Hazard("clipping", node, f"{size.max():.3g} was cut to {dtype.highest:.5g}")
    if _underflows(right, dtype):
        yield Hazard("underflow", node, f"it reaches only {size.max():.3g}, too little for {dtype}")
    if partner.scale is not None and partner.made in held:
        is_stored = partner.scale in after.initializers
        scale = after.initializer(partner.scale) if is_stored else held.get(partner.scale)
        if scale is not None:
            # An activation that was folded into the range clips on purpose.
            made = np.clip(held[partner.made].data, right.min(), right.max())
            cut = (np.abs(made - exact.data) > np.abs(scale.data).max()).mean()
            if cut > _OFTEN:
                yield Hazard("clipping", node, f"{cut:.0%} of its elements lie outside its range")


def _underflows(data: Data, dtype: DType) -> bool:
    """Whether the values are so small that they lose far more than the type's usual digits."""
    size = root_mean_square(data[np.isfinite(data)].astype(np.float64))
    return 0 < size * dtype.roundoff < dtype.underflow / 10


def constant_hazards(pairing: Pairing) -> Iterator[Hazard]:
    """Stored values that their narrower type cannot hold."""
    before, after = pairing.before, pairing.after
    for name in (name for name in before.initializers if name in after.initializers):
        old, new = before.initializer(name), after.initializer(name)
        if old.dtype.is_continuous and new.dtype.roundoff > old.dtype.roundoff and old.data.size:
            size, kind = np.abs(old.data), new.dtype
            peak = size[np.isfinite(size)].max(initial=0)
            for step in pairing.readers[name][:1]:
                if peak > kind.highest:
                    yield Hazard("clipping", step.label, f"{name!r} holds {peak:.3g}, past {kind}")
                if _underflows(old.data, kind):
                    yield Hazard("underflow", step.label, f"{name!r} is too small for {kind}")


def effects(
    pairing: Pairing,
    inputs: Mapping[str, Any],
    right: Mapping[str, Array],
    found: Forced,
    walks: int,
) -> dict[str, tuple[float, bool]]:
    """Each layer's relative noise at the outputs, and whether that is an estimate.

    Errors of different layers nearly add, so with too few walks for one a layer, they are measured
    in groups and the group that adds most is halved.
    """
    plan = pairing.before

    def effect(layers: Collection[str]) -> float:
        def spoil(name: str, _: Array, value: Array) -> Array:
            if name not in layers or value.shape != right[name].shape:
                return value
            wrong, exact = found.values[name], right[name].data
            spoilt = np.where(value.data == exact, wrong, value.data + (wrong - exact))
            return Array(spoilt, value.dtype)

        reached = plan.downstream(layers)
        given = {name: value for name, value in right.items() if name not in reached}
        cone = plan.cone(plan.outputs, given)
        steps = tuple(step for step in cone.steps if not all(n in given for n in step.outputs if n))
        feeds = feeds_of(plan, inputs) | given
        feeds |= {name: spoil(name, right[name], right[name]) for name in layers if name in feeds}
        try:
            outputs = walked(replace(cone, steps=steps), feeds, spoil)
        except NodeError:
            return math.inf
        return sum(relative_noise(right[name], outputs[name]) for name in outputs if name in right)

    names = sorted(found.noise, key=lambda name: -found.noise[name])
    alone = len(names) if len(names) <= walks else walks // 3
    rest, parts = names[alone:], max(1, walks // 6)
    groups = [[name] for name in names[:alone]]
    groups += filter(
        None, (rest[at * len(rest) // parts : (at + 1) * len(rest) // parts] for at in range(parts))
    )
    heap = [(-effect({*group}), group) for group in groups]
    heapq.heapify(heap)
    results, walks = {}, walks - len(heap)
    while heap:
        negated, group = heapq.heappop(heap)
        if len(group) > 1 and (walks > 1 or negated == -math.inf):
            walks -= 2
            for half in (group[: len(group) // 2], group[len(group) // 2 :]):
                heapq.heappush(heap, (-effect({*half}), half))
            continue
        weights = [min(found.noise[name], 1.0) for name in group]
        for name, weight in zip(group, weights, strict=True):
            results[name] = -negated * weight / sum(weights), len(group) > 1
    return results


def relative_noise(right: Array, seen: Any) -> float:
    """Labels carry no magnitude, so only float values count."""
    if not right.dtype.is_continuous:
        return 0.0
    if not isinstance(seen, Array) or seen.shape != right.shape:
        return math.inf
    return Sums().add(right.data.ravel(), seen.data.ravel()).relative_noise

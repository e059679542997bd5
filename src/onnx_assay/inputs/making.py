"""The values of all inputs, for given sizes and a recipe."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx

from onnx_assay.core.dtypes import BOOL, STRING, DType
from onnx_assay.core.errors import InputError, OptionError, Violation
from onnx_assay.core.limits import enforce
from onnx_assay.core.primitives.indexing import IndexViolation
from onnx_assay.inputs.categories import categorised
from onnx_assay.inputs.counts import length_reader, with_lengths
from onnx_assay.inputs.probing import Probe, probe
from onnx_assay.inputs.recipes import Order, Recipe, Tame, tensor
from onnx_assay.inputs.roles import Flow, Role
from onnx_assay.inputs.texts import edge_texts, texts
from onnx_assay.inputs.wishes import Sizes, Slot, Wishes
from onnx_assay.models import conform_element, element_type
from onnx_assay.operators import NodeError, Plan

_MATCHES = 64  # Strings for each pattern.
_PAST_ANY_TABLE = 2**31 - 2**16


@dataclass(frozen=True)
class Draft:
    sizes: Sizes
    recipe: Recipe = Recipe.RANDOM
    tame: Tame = Tame.NOT
    draw: int = 0
    fills: Mapping[str, Any] = field(default_factory=dict)
    """Inputs that hold one number throughout."""
    items: int = 3
    """In an input that is a sequence."""


class Maker:
    def __init__(
        self, flow: Flow, slots: list[Slot], wishes: Wishes, given: Mapping[str, Any]
    ) -> None:
        self.flow, self.slots, self._wishes, self._given = flow, slots, wishes, given
        self.orders = {
            slot.name: Order(flow.use_of(slot), range=wishes.ranges.get(slot.name))
            for slot in slots
        }
        self.keeps_declared_sizes = False
        """Whether an axis of an output must have the size of its namesake among the inputs."""
        readers = {slot.name: length_reader(flow.plan, slot.name) for slot in slots}
        self.lengths = {name: reader for name, reader in readers.items() if reader}
        self._lookups = [
            (step, name)
            for step in flow.plan.all_steps()
            for name, meaning in step.operands()
            if meaning.role is Role.INDEX
        ]
        self._cones: dict[str, Plan] = {}
        self._fills = {}
        for slot in slots:
            if slot.name in wishes.values:
                try:
                    value = wishes.values[slot.name]
                    self._fills[slot.name] = conform_element(value, slot.dtype, slot.name)
                except InputError as error:
                    raise OptionError(f"--value: {error}") from None

    @property
    def filled(self) -> set[str]:
        """The inputs that the user has filled with one value."""
        return set(self._fills)

    def free(self) -> list[Slot]:
        """The inputs whose values are ours to choose."""
        settled = {*self._fills, *self._wishes.ranges}
        return [slot for slot in self.slots if slot.name not in settled]

    def bounds(self, inputs: Mapping[str, Any]) -> dict[str, tuple[float, float]]:
        """The least and the greatest value of each input whose numbers may be aimed."""
        bounds = {}
        for slot in self.slots:
            order, dtype = self.orders[slot.name], slot.dtype
            numeric = dtype.is_continuous or dtype.is_integer or dtype is BOOL
            if (
                slot.name in self._fills
                or not numeric
                or (order.use.role is Role.MASK and not order.range)
            ):
                continue
            if isinstance(value := inputs[slot.name], np.ndarray) and value.size:
                low, high = max(dtype.lowest, -(2**53)), min(dtype.highest, 2**53)
                if dtype.is_float:
                    low, high = dtype.lowest, dtype.highest
                if given := order.range or order.use.bounds:
                    low, high = (
                        max(low, _above(given[0], dtype)),
                        min(high, _below(given[1], dtype)),
                    )
                bounds[slot.name] = low, high
        return bounds

    def keys(self, flow: Flow, inputs: Mapping[str, Any]) -> dict[str, list[Any]]:
        """For each input that is looked up or matched, all that the models of `flow` look for."""
        found: dict[str, list[Any]] = {}
        for slot in self.free():
            use = flow.use_of(slot)
            if not isinstance(inputs[slot.name], np.ndarray):
                continue
            if slot.dtype is STRING:
                count = len(use.landmarks) + _MATCHES * len(use.patterns)
                marks = [x for x in use.landmarks if isinstance(x, str)]
                rng = self._rng(slot, Draft({}))
                keys: list[Any] = [*marks, *texts(use, count, rng)]
                keys += edge_texts(use.patterns, rng) if flow.compares else ()
            else:
                numbers = (x for x in use.keys if not isinstance(x, str))
                keys = [x for x in numbers if slot.dtype.lowest <= x <= slot.dtype.highest]
            if keys:
                found[slot.name] = list(dict.fromkeys(keys))
        return found

    def make(self, draft: Draft) -> dict[str, Any]:
        shapes = {slot.name: slot.shape(draft.sizes) for slot in self.slots}
        shapes |= {name: getattr(value, "shape", ()) for name, value in self._given.items()}
        inputs = dict(self._given)
        for slot in self.slots:
            size = int(np.prod(shapes[slot.name], dtype=object)) * 8
            enforce("tensor_bytes", size, f"the input {slot.name!r} would take {size} bytes")
            others = [shape for name, shape in shapes.items() if name != slot.name]
            order = replace(self.orders[slot.name], sizes=max(others, key=len, default=()))
            if order.use.role is Role.LENGTH:
                order = replace(order, sizes=order.sizes[1:2])
            inputs[slot.name] = self._value(slot, slot.type, order, draft, self._rng(slot, draft))
        inputs = {name: inputs[name] for name in self.flow.plan.inputs if name in inputs}
        for slot in self.free():
            name, lists = slot.name, self.orders[slot.name].use.categories
            if lists and name not in draft.fills and isinstance(inputs[name], np.ndarray):
                inputs[name] = categorised(
                    self.flow.plan, inputs, name, lists, self._rng(slot, draft)
                )
            if name in self.lengths and name not in draft.fills and not draft.tame:
                reader, rng = self.lengths[name], self._rng(slot, draft)
                inputs[name] = with_lengths(self.flow.plan, inputs, *reader, rng)
        return inputs

    def _rng(self, slot: Slot, draft: Draft) -> np.random.Generator:
        return np.random.default_rng(
            (self._wishes.seed, draft.draw, zlib.crc32(slot.name.encode()))
        )

    def _value(
        self, slot: Slot, kind: onnx.TypeProto, order: Order, draft: Draft, rng: np.random.Generator
    ) -> Any:
        if kind.HasField("optional_type"):
            inner = kind.optional_type.elem_type
            empty = draft.recipe is Recipe.ZERO_ROW
            return None if empty else self._value(slot, inner, order, draft, rng)
        if kind.HasField("sequence_type"):
            inner, count = (
                kind.sequence_type.elem_type,
                1 if draft.recipe is Recipe.TIES else draft.items,
            )
            return [self._value(slot, inner, order, draft, rng) for _ in range(count)]
        if kind.HasField("map_type"):
            texts = element_type(kind.map_type.key_type) is STRING
            marks = [mark for mark in order.use.landmarks if isinstance(mark, str) == texts]
            keys = marks[:8] or (("a", "b", "c") if texts else (0, 1, 2))
            plain = replace(order, use=replace(order.use, landmarks=(), keys=()))
            return {
                key: tensor(slot.dtype, (), plain, draft.recipe, draft.tame, rng) for key in keys
            }
        shape = slot.shape(draft.sizes)
        fill = self._fills.get(slot.name, draft.fills.get(slot.name))
        if fill is not None:
            return np.full(shape, fill, slot.dtype.numpy)
        return tensor(slot.dtype, shape, order, draft.recipe, draft.tame, rng)

    def sketch(self, draft: Draft) -> Probe:
        found = probe(self.flow.plan, self.make(draft), sketch=True)
        return self.contradiction(draft, found) or found

    def contradiction(self, draft: Draft, found: Probe) -> Probe | None:
        """The probe as a refusal, if an output is not of the size that the model declares."""
        plan = self.flow.plan
        for declared in plan.graph.output if self.keeps_declared_sizes else ():
            dims, name = declared.type.tensor_type.shape.dim, declared.name
            for dim, size in zip(dims, found.shapes.get(name, ()), strict=False):
                wanted = draft.sizes.get(dim.dim_param, size)
                if wanted != size and name in plan.producers:
                    violation = Violation(f"{dim.dim_param} is {wanted}, and {size} in {name!r}")
                    error = NodeError(plan.producers[name], violation)
                    return replace(found, error=error, operands=((size,), (wanted,)))
        return None

    def bound_indices(self, draft: Draft) -> None:
        """Find the table that each integer input indexes, by asking for a row past its end.

        `draft` must be valid. The search allows for arithmetic on the way to the table.
        """
        for slot in self.free() if self._lookups else ():
            order = self.orders[slot.name]
            if not slot.dtype.is_integer or order.use.role not in (Role.INDEX, Role.DATA):
                continue
            top = min(int(slot.dtype.highest), _PAST_ANY_TABLE)
            table = self._table_overrun(draft, slot, top)
            if table is None:
                if order.use.role is Role.INDEX:  # The graph clamps it, or has not come to use it.
                    self.orders[slot.name] = replace(order, bound=min(top, 16))
                continue
            good, bad, guesses = -1, top, [table - 1, table]
            while good + 1 < bad:
                index = next((n for n in guesses if good < n < bad), (good + bad) // 2)
                if self._table_overrun(draft, slot, index) is None:
                    good = index
                else:
                    bad = index
            self.orders[slot.name] = replace(order, bound=max(bad, 1))

    def _table_overrun(self, draft: Draft, slot: Slot, index: int) -> int | None:
        """The size of the table that this index runs past."""
        if slot.name not in self._cones:
            plan = self.flow.plan
            after = plan.downstream([slot.name])
            # A lookup in a subgraph reads names that `after` does not hold.
            steps = [x for x, name in self._lookups if name in after or x not in plan.positions]
            self._cones[slot.name] = plan.leading_to(set(steps))
        inputs = self.make(replace(draft, fills={slot.name: index}))
        error = probe(self._cones[slot.name], inputs, sketch=True).error
        violation = error.violation if isinstance(error, NodeError) else None
        return violation.size if isinstance(violation, IndexViolation) else None


def _above(bound: float, dtype: DType) -> float:
    """The least value of the type that is not under the bound."""
    if not dtype.is_float:
        return float(np.ceil(bound))
    held = np.array(max(bound, dtype.lowest), dtype.numpy)
    return float(
        held if float(held) >= bound else np.nextafter(held, np.array(np.inf, dtype.numpy))
    )


def _below(bound: float, dtype: DType) -> float:
    """The greatest value of the type that is under the bound."""
    if not dtype.is_float:
        return float(np.ceil(bound)) - 1
    held = np.array(min(bound, dtype.highest), dtype.numpy)
    return float(
        held if float(held) < bound else np.nextafter(held, np.array(-np.inf, dtype.numpy))
    )

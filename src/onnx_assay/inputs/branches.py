"""Subgraphs that no trial has run, and inputs that may lead into them."""

from collections.abc import Iterator
from dataclasses import replace

from onnx_assay.core.dtypes import BOOL, STRING
from onnx_assay.inputs.making import Draft, Maker
from onnx_assay.inputs.wishes import (
    Sizes,
)
from onnx_assay.operators import Plan, Step


def unreached(plan: Plan, reached: set[Plan]) -> Iterator[tuple[Step, str]]:
    for step in plan.steps:
        for name, body in step.bodies.items() if step.rule else ():
            if body in reached:
                yield from unreached(body, reached)
            else:
                yield step, name


def nudges(step: Step, base: Draft, maker: Maker, pinned: Sizes) -> Iterator[Draft]:
    """The constants that a node's condition looks at, as values and as sizes."""
    flow = maker.flow
    marks = [m for m in dict.fromkeys(flow.constants(step.inputs[:2])) if not isinstance(m, str)]
    behind = flow.inputs_behind(step)
    slots = [slot for slot in maker.free() if slot.name in behind and slot.dtype is not STRING]
    slots.sort(key=lambda slot: len(slot.dims or ()))
    for slot in (slot for slot in slots if slot.dtype is BOOL):
        yield from (replace(base, fills={slot.name: value}) for value in (True, False))
    for mark in (mark for mark in marks[:4] if abs(mark) < 2**31):
        for value in (mark, mark + 1, mark - 1, 2 * mark):
            for slot in (slot for slot in slots if slot.dtype is not BOOL):
                if slot.dtype.lowest <= value <= slot.dtype.highest:
                    yield replace(base, fills={slot.name: value})
            for axis in (axis for axis in base.sizes if axis not in pinned):
                if value == int(value) and 1 <= value <= 4096:
                    yield replace(base, sizes=base.sizes | {axis: int(value)})

"""One change between two groups of nodes, as a sentence."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Any, TypeGuard

import numpy as np
import onnx

from onnx_assay.core.dtypes import FLOAT32
from onnx_assay.core.instructions import Instruction, Sizes
from onnx_assay.core.printing import number_text
from onnx_assay.core.sizes import shape_text
from onnx_assay.core.tensor import Array, Value
from onnx_assay.proof.constants import alike, count, numbers_of
from onnx_assay.proof.walking import Visit

_LISTED = 4
_SHOWN = 8  # Elements.
_SEARCHED = 2**24


def described(before: Sequence[Visit], after: Sequence[Visit], name: str) -> str:
    old, new = _working(before), _working(after)
    if not old or not new:
        if old or new:
            return f"{_listed(old or new)} {'was removed' if old else 'was added'}"
        return f"the value {name!r} has changed"
    if _operator(old[0]) == _operator(new[0]) and len(old) == len(new):
        details = [*_attributes(old[0], new[0]), *_inputs(old[0], new[0])]
        if details:
            return f"{new[0].step.label}: {', '.join(details[:_LISTED])}"
    if len(old) != len(new):
        longer, shorter = (old, new) if len(old) > len(new) else (new, old)
        extra = longer[: len(longer) - len(shorter)]
        if [*map(_operator, longer[len(extra) :])] == [*map(_operator, shorter)]:
            verb = "removed" if longer is old else "added"
            was = "was" if len(extra) == 1 else "were"
            return (
                f"{_listed(extra)}{_constant_note(extra)} {was} {verb} before {new[-1].step.label}"
            )
    if _listed(old) == _listed(new):
        return f"{_listed(new)} gives another value"
    return f"{_listed(old)} became {_listed(new)}"


def _working(visits: Sequence[Visit]) -> list[Visit]:
    """Without the Constant nodes, whose values the others' descriptions tell."""
    return [visit for visit in visits if visit.step.node.op_type != "Constant"] or list(visits)


def _operator(visit: Visit) -> str:
    return str(visit.step.node.op_type)


def _listed(visits: Sequence[Visit]) -> str:
    labels = ", ".join(visit.step.label for visit in visits[:_LISTED])
    return labels + (" and more" if len(visits) > _LISTED else "")


def _constant_note(visits: Sequence[Visit]) -> str:
    constants = [x for x in visits[0].arguments if isinstance(x, Instruction) and x.is_constant]
    return f" of {_value_text(constants[0])}" if len(visits) == 1 == len(constants) else ""


def _attributes(old: Visit, new: Visit) -> Iterator[str]:
    first, second = old.step.attributes, new.step.attributes
    for key in sorted((first.keys() | second.keys()) - {"call"}):
        a, b = (_attribute_text(side.get(key)) for side in (first, second))
        if a != b:
            yield f"{key} {a} became {b}"
    if old.step.rule is not new.step.rule and old.step.opset != new.step.opset:
        yield f"opset {old.step.opset} became {new.step.opset}"


def _attribute_text(value: Any) -> str:
    if isinstance(value, Array):
        shown = value.data.size <= _SHOWN
        return shape_text(number_text(x, value.dtype) for x in value.data.flat) if shown else "…"
    if isinstance(value, tuple):
        return shape_text(map(_attribute_text, value))
    if isinstance(value, float):
        return number_text(value, FLOAT32)
    return "unset" if value is None else repr(value) if isinstance(value, int | str) else "…"


def _inputs(old: Visit, new: Visit) -> Iterator[str]:
    for index, (a, b) in enumerate(zip_longest(old.arguments, new.arguments)):
        if a is b:
            continue
        role = _input_name(new, index)
        if _is_plain(a) and _is_plain(b):
            if detail := _difference(a, b):
                yield f"{role} {detail}"
        else:
            first, second = (
                "unset" if x is None else _value_text(x) if _is_plain(x) else repr(names[index])
                for x, names in ((a, old.step.inputs), (b, new.step.inputs))
            )
            if first != second:
                yield f"{role} {first} became {second}"


def _is_plain(value: Value | None) -> TypeGuard[Instruction]:
    return isinstance(value, Instruction) and (value.is_constant or isinstance(value, Sizes))


def _input_name(visit: Visit, index: int) -> str:
    node, opset = visit.step.node, visit.step.opset
    if onnx.defs.has(node.op_type, opset, node.domain):
        formals = onnx.defs.get_schema(node.op_type, opset, node.domain).inputs
        if index < len(formals):
            return f"input {formals[index].name}"
    return f"input {index}"


def _value_text(item: Instruction) -> str:
    if isinstance(item, Sizes):
        texts = [str(size) for size in item.elements.flat]
    else:
        numbers = numbers_of(item) if count(item) <= _SHOWN else None
        if numbers is None:
            return repr(item)
        texts = [number_text(value, item.dtype) for value in numbers.data.flat]
    return shape_text(texts) if item.rank else texts[0]


def _difference(a: Instruction, b: Instruction) -> str | None:
    comparable = a.is_constant and b.is_constant and (a.dtype, a.shape) == (b.dtype, b.shape)
    if comparable and alike(a, b, exactly=False):
        return None
    if _value_text(a) != _value_text(b):
        return f"{_value_text(a)} became {_value_text(b)}"
    if not comparable:
        return f"{a!r} became {b!r}"
    first, second = (numbers_of(x) if count(x) <= _SEARCHED else None for x in (a, b))
    if first is None or second is None or not (unequal := first.data != second.data).any():
        return f"{a!r} has other values"
    place = np.unravel_index(np.argmax(unequal), unequal.shape)
    old, new = (number_text(numbers.data[place], a.dtype) for numbers in (first, second))
    return (
        f"differs in {np.count_nonzero(unequal)} of {unequal.size} elements "
        f"(at {shape_text(place)}, {old} became {new})"
    )

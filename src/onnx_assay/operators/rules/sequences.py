"""Sequences and optional values. Their structure is resolved while the rules run."""

from typing import Any, cast

import onnx

from onnx_assay.core.dtypes import BOOL, FLOAT32
from onnx_assay.core.primitives import (
    concat,
    constant,
    normal_axis,
    require,
    reshape,
    slice_axis,
    squeeze,
    stack,
)
from onnx_assay.core.sizes import Undecided, smaller
from onnx_assay.core.tensor import Maybe, Tensor, TensorList, Value
from onnx_assay.models import element_type
from onnx_assay.operators.meanings import Steering, SteeringScalar
from onnx_assay.operators.operands import number, size_in, size_list, type_named
from onnx_assay.operators.registry import Body, operator
from onnx_assay.operators.rules.slicing import split_into


def _position(sequence: TensorList, position: Tensor, spare: int = 0) -> int:
    index, count = int(size_in(position, "position")), len(sequence.items)
    last = count - 1 + spare
    require(-count <= index <= last, f"position {index} is outside [{-count}, {last}]")
    return index + count if index < 0 else index


@operator("SequenceEmpty")
def empty_sequence(*, dtype: int = 0) -> TensorList:
    return TensorList((), type_named(dtype, FLOAT32))


@operator("SequenceConstruct")
def construct(*items: Tensor) -> TensorList:
    return TensorList(items, items[0].dtype)


@operator("SequenceLength")
def sequence_length(sequence: TensorList) -> Tensor:
    return number(len(sequence.items))


@operator("SequenceAt")
def item_at(sequence: TensorList, position: SteeringScalar) -> Tensor:
    return cast(Tensor, sequence.items[_position(sequence, position)])


@operator("SequenceInsert")
def insert(
    sequence: TensorList, item: Tensor, position: SteeringScalar | None = None
) -> TensorList:
    require(sequence.dtype in (None, item.dtype), f"{item} cannot join items of {sequence.dtype}")
    items = sequence.items
    index = len(items) if position is None else _position(sequence, position, spare=1)
    return TensorList((*items[:index], item, *items[index:]), item.dtype)


@operator("SequenceErase")
def erase(sequence: TensorList, position: SteeringScalar | None = None) -> TensorList:
    index = _position(sequence, number(-1) if position is None else position)
    return TensorList(sequence.items[:index] + sequence.items[index + 1 :], sequence.dtype)


@operator("ConcatFromSequence")
def join(sequence: TensorList, *, axis: int, new_axis: int) -> Tensor:
    require(len(sequence.items) > 0, "an empty sequence cannot be joined")
    return (stack if new_axis else concat)(sequence.items, axis)


@operator("SplitToSequence")
def split_to_sequence(
    x: Tensor, split: Steering | None = None, *, axis: int, keepdims: int
) -> TensorList:
    size = x.shape[normal_axis(axis, x.rank)]
    if split is not None and split.rank:
        return TensorList(tuple(split_into(x, axis, size_list(split, "split"))), x.dtype)
    length = 1 if split is None else size_in(split, "split")
    require(length > 0, lambda: f"split must be positive, and is {length}")
    items = [slice_axis(x, axis, at, smaller(length, size - at)) for at in range(0, size, length)]
    if split is None and not keepdims:
        items = [squeeze(item, axis) for item in items]
    return TensorList(tuple(items), x.dtype)


def _column(x: Any, count: int) -> tuple[Tensor, ...]:
    """The items of a sequence, or one tensor for each of them."""
    require(isinstance(x, Tensor | TensorList), "its inputs must be tensors or sequences")
    return x.items if isinstance(x, TensorList) else (reshape(x, x.shape),) * count


@operator("SequenceMap")
def map_over(sequence: Value, *others: Value, body: Body) -> list[TensorList]:
    if not isinstance(sequence, TensorList):
        raise Undecided("the length of the sequence is not known")
    count = len(sequence.items)
    columns = [sequence.items, *(_column(x, count) for x in others)]
    lengths = [len(column) for column in columns]
    require(len({*lengths}) == 1, f"the sequences must have one length, and have {lengths}")
    rows = [body(*items) for items in zip(*columns, strict=True)]
    if rows:
        return [construct(*cast(Any, items)) for items in zip(*rows, strict=True)]
    codes = [output.type.tensor_type.elem_type for output in body.graph.output]
    return [TensorList((), element_type(code) if code else None) for code in codes]


@operator("Optional")
def optional(content: Value | None = None, *, type: onnx.TypeProto | None = None) -> Maybe:
    require(content is not None or type is not None, "it needs an input or a type")
    return Maybe(content)


def _content(value: Value | None) -> Value | None:
    return value.content if isinstance(value, Maybe) else value


@operator("OptionalHasElement")
def has_element(value: Value | None = None) -> Tensor:
    return constant(_content(value) is not None, BOOL)


@operator("OptionalGetElement")
def get_element(value: Value) -> Value:
    content = _content(value)
    require(content is not None, "the optional is empty")
    return cast(Value, content)

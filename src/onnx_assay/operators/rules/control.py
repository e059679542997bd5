"""Branches and loops."""

from collections.abc import Callable, Sequence
from typing import cast

import onnx

from onnx_assay.core.answers import Question
from onnx_assay.core.dtypes import BOOL, INT64
from onnx_assay.core.primitives import (
    branch,
    constant,
    flip,
    full,
    iota,
    loop,
    move_axis,
    pad,
    require,
    reshape,
    second_answer,
    slice_axis,
    take,
    unspecified,
    unsqueeze,
)
from onnx_assay.core.sizes import every
from onnx_assay.core.tensor import Tensor, Value
from onnx_assay.models import element_type
from onnx_assay.operators.meanings import Length, Steering
from onnx_assay.operators.operands import (
    along,
    handled,
    number,
    only_element,
    require_least_rank,
    require_shape,
    size_in,
)
from onnx_assay.operators.registry import Body, operator
from onnx_assay.operators.rules.slicing import blank

_NO_TURNS = Question(
    "the shape of what a Loop stacks in no turns",
    "a size that the body does not declare is 0",
    "the sizes are those that a turn would give",
    traces=True,
)


@operator("If", defines_specials=True)
def conditional(condition: Tensor, *, then_branch: Body, else_branch: Body) -> list[Value]:
    return branch(only_element(condition, "the condition"), then_branch, else_branch)


def _no_rows(
    outputs: Sequence[onnx.ValueInfoProto], sample: Callable[[], Sequence[Value]]
) -> list[Tensor]:
    """What no turn at all stacks. The body runs for that only where it declares too little."""
    kinds = [output.type.tensor_type for output in outputs]
    is_sized = all(
        kind.HasField("shape") and all(dim.HasField("dim_value") for dim in kind.shape.dim)
        for kind in kinds
    )
    if not all(kind.elem_type for kind in kinds):
        return [slice_axis(unsqueeze(row, 0), 0, 0, 0) for row in _tensors(sample())]
    if second_answer(_NO_TURNS, not is_sized):
        return [*map(_as_inferred, outputs, _tensors(sample()))]
    return [
        full((0, *(max(dim.dim_value, 0) for dim in kind.shape.dim)), blank(dtype), dtype)
        for kind in kinds
        for dtype in [element_type(kind.elem_type)]
    ]


def _as_inferred(output: onnx.ValueInfoProto, row: Tensor) -> Tensor:
    """ONNX Runtime gives the sizes that it can infer, and 0 for the others."""
    dims, sizes = output.type.tensor_type.shape.dim, list(row.shape)
    for axis, size in enumerate(row.shape):
        topic = f"axis {axis} of {output.name!r} in a Loop of no turns"
        is_declared = axis < len(dims) and dims[axis].HasField("dim_value")
        if second_answer(Question(topic, "it is known", "it is 0"), not is_declared and size > 0):
            sizes[axis] = 0
    return full((0, *sizes), blank(row.dtype), row.dtype)


def _tensors(values: Sequence[Value]) -> list[Tensor]:
    require(all(isinstance(value, Tensor) for value in values), "only tensors can be stacked")
    return cast(list[Tensor], list(values))


@operator("Loop")
def repeat(
    trips: Steering | None = None, condition: Tensor | None = None, *initial: Value, body: Body
) -> list[Value]:
    count, outputs = len(initial), list(body.graph.output)
    require(len(outputs) > count, f"its body must give a condition and {count} carried values")
    going_shape = () if condition is None else condition.shape

    def iteration(
        index: Tensor, going: Tensor, carried: list[Value]
    ) -> tuple[Tensor, list[Value], list[Tensor]]:
        still, *results = body(
            index, reshape(going, going_shape) if going_shape else going, *carried
        )
        going = only_element(_tensors([still])[0], "the body's condition")
        return going, results[:count], _tensors(results[count:])

    def sample() -> list[Tensor]:
        return iteration(number(0), constant(True, BOOL), list(initial))[2]

    final, stacked = loop(
        None if trips is None else only_element(trips, "the trip count"),
        None if condition is None else only_element(condition, "the condition"),
        list(initial),
        iteration,
        lambda: _no_rows(outputs[1 + count :], sample),
    )
    return [*final, *stacked]


def scan_rows(
    step: Callable[..., Sequence[Value]], states: Sequence[Tensor], rows: Sequence[Tensor]
) -> tuple[list[Tensor], list[Tensor]]:
    """Call `step(*states, *one row of each)` along axis 0. It gives states, then rows to stack."""
    count, length = len(states), rows[0].shape[0]
    require(
        every(x.shape[0] == length for x in rows),
        lambda: f"the scanned inputs {list(rows)} must have one length",
    )

    def iteration(
        index: Tensor, going: Tensor, carried: list[Value]
    ) -> tuple[Tensor, list[Value], list[Tensor]]:
        results = list(step(*carried, *(take(x, index, 0) for x in rows)))
        require(len(results) >= count, f"its body must give {count} states")
        return going, results[:count], _tensors(results[count:])

    def empty() -> list[Tensor]:
        blanks = [full(x.shape[1:], blank(x.dtype), x.dtype) for x in rows]
        return [
            slice_axis(unsqueeze(y, 0), 0, 0, 0) for y in _tensors(step(*states, *blanks)[count:])
        ]

    final, stacked = loop(number(length), None, list(states), iteration, empty)
    return _tensors(final), stacked


def _flags(given: Sequence[int] | None, count: int, name: str) -> Sequence[int]:
    require(not given or len(given) == count, f"{name} must hold {count} numbers, and is {given}")
    return given or (0,) * count


@operator("Scan", since=9)
def scan(
    *inputs: Tensor,
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] | None = None,
    scan_input_directions: Sequence[int] | None = None,
    scan_output_axes: Sequence[int] | None = None,
    scan_output_directions: Sequence[int] | None = None,
) -> list[Tensor]:
    require(
        0 < num_scan_inputs <= len(inputs),
        f"num_scan_inputs must lie in [1, {len(inputs)}], and is {num_scan_inputs}",
    )
    for direction in (*(scan_input_directions or ()), *(scan_output_directions or ())):
        handled("a direction", direction, 0, 1)
    rows = [
        move_axis(flip(x, axis) if backwards else x, axis, 0)
        for x, axis, backwards in zip(
            inputs[-num_scan_inputs:],
            _flags(scan_input_axes, num_scan_inputs, "scan_input_axes"),
            _flags(scan_input_directions, num_scan_inputs, "scan_input_directions"),
            strict=True,
        )
    ]
    states, stacked = scan_rows(body, inputs[:-num_scan_inputs], rows)
    return states + [
        move_axis(flip(y, 0) if backwards else y, 0, axis)
        for y, axis, backwards in zip(
            stacked,
            _flags(scan_output_axes, len(stacked), "scan_output_axes"),
            _flags(scan_output_directions, len(stacked), "scan_output_directions"),
            strict=True,
        )
    ]


@operator("Scan")
def scan_each_sample(
    lengths: Length | None,
    *inputs: Tensor,
    body: Body,
    num_scan_inputs: int,
    directions: Sequence[int] | None = None,
) -> list[Tensor]:
    require_least_rank(inputs[-1], "a scanned input", 2)
    batch, longest = inputs[-1].shape[:2]
    states = len(inputs) - num_scan_inputs
    lengths = full([batch], number(longest), INT64) if lengths is None else lengths
    require_shape(lengths, "sequence_lens", batch)
    for x in inputs:
        require_least_rank(x, "each input", 1)

    def one_sample(count: Tensor, *parts: Tensor) -> list[Tensor]:
        length = size_in(count, "a length")
        cut = [*parts[:states], *(slice_axis(x, 0, 0, length) for x in parts[states:])]
        results = scan(
            *cut, body=body, num_scan_inputs=num_scan_inputs, scan_input_directions=directions
        )
        for index, y in enumerate(results[states:], states):
            after = (longest - length, *[0] * (y.rank - 1))
            past_end = along(iota(longest) >= count, 0, y.rank)  # The text leaves these open.
            results[index] = unspecified(pad(y, blank(y.dtype), [0] * y.rank, after), past_end)
        return results

    return scan_rows(one_sample, [], [lengths, *inputs])[1]

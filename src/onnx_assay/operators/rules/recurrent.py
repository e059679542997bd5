"""RNN, GRU and LSTM."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

from onnx_assay.core.answers import Question
from onnx_assay.core.primitives import (
    dot,
    equal,
    flip,
    full,
    iota,
    move_axis,
    require,
    second_answer,
    select,
    stack,
    unspecified,
    unsqueeze,
)
from onnx_assay.core.sizes import known
from onnx_assay.core.tensor import Tensor
from onnx_assay.operators.forms import (
    Form,
)
from onnx_assay.operators.meanings import Cache, Length
from onnx_assay.operators.operands import (
    between,
    chosen,
    equal_parts,
    handled,
    part,
    require_rank,
    require_shape,
)
from onnx_assay.operators.registry import operator
from onnx_assay.operators.rules.activations import (
    NAMED_ACTIVATIONS,
)
from onnx_assay.operators.rules.control import scan_rows
from onnx_assay.operators.rules.gathering import bounded
from onnx_assay.operators.rules.products import biased, swap_last

_Activation: TypeAlias = Callable[[Tensor], Tensor]
_NO_STEPS = Question("the last state of a layer with no steps", "it is the initial one", "it is 0")
_Cell: TypeAlias = Callable[..., Sequence[Tensor]]
"""From the projected input of one step and the states, to the next states."""


@dataclass(frozen=True)
class _Direction:
    index: int
    recurrence: Tensor
    """[hidden, gates · hidden]"""
    bias: Tensor
    """The one that goes with the recurrence."""
    functions: Sequence[_Activation]
    clipped: _Activation


def _functions(
    names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> list[_Activation]:
    given = {"alpha": iter(alphas), "beta": iter(betas), "gamma": iter(())}
    return [
        partial(function, **{key: next(given[key], value) for key, value in defaults.items()})
        for name in names
        for function, defaults in [chosen("activations", name.lower(), NAMED_ACTIVATIONS)]
    ]


def recur(
    cell_of: Callable[[_Direction], _Cell],
    gates: int,
    usual: Sequence[str],
    inputs: Sequence[Any],
    initial: Sequence[Tensor | None],
    *,
    direction: str,
    hidden_size: int | None = None,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    layout: int = 0,
    output_sequence: int = 0,  # It only says whether the first output may be left out.
) -> list[Tensor]:
    x, w, r, b, lengths = inputs
    # The first GRU's default is misspelt.
    ways = {
        "forward": [False],
        "foward": [False],
        "reverse": [True],
        "bidirectional": [False, True],
    }
    passes = chosen("direction", direction, ways)
    handled("layout", layout, 0, 1)
    require_rank(x, "X", 3)
    require_rank(r, "R", 3)
    x = move_axis(x, 0, 1) if layout else x
    (steps, batch, features), count = x.shape, len(passes)
    hidden = r.shape[2] if hidden_size is None else hidden_size
    require_shape(w, "W", count, gates * hidden, features)
    require_shape(r, "R", count, gates * hidden, hidden)
    b = full((count, 2 * gates * hidden), 0, x.dtype) if b is None else b
    require_shape(b, "B", count, 2 * gates * hidden)
    shape = (batch, count, hidden) if layout else (count, batch, hidden)
    starts = [full(shape, 0, x.dtype) if state is None else state for state in initial]
    for state in starts:
        require_shape(state, "an initial state", *shape)
    if lengths is not None:
        require_shape(lengths, "sequence_lens", batch)
        lengths = bounded(lengths, steps)
    functions = _functions(activations or [*usual] * count, activation_alpha, activation_beta)
    each = len(usual)
    require(len(functions) >= each * count, f"it needs {each * count} activations")

    def clipped(x: Tensor) -> Tensor:
        return x if clip is None else between(x, -clip, clip)

    results = []
    for index, backwards in enumerate(passes):
        input_bias, bias = equal_parts(part(b, 0, index), 0, 2)
        own = functions[index * each : (index + 1) * each]
        cell = cell_of(_Direction(index, swap_last(part(r, 0, index)), bias, own, clipped))
        projected = biased(dot(x, swap_last(part(w, 0, index))), input_bias, features)
        states = [part(state, layout, index) for state in starts]
        results.append(_one_pass(cell, projected, states, lengths, backwards))
    y, *final = zip(*results, strict=True)
    outputs = stack(y, 1)
    return [move_axis(outputs, 2, 0) if layout else outputs, *(stack(s, layout) for s in final)]


def _one_pass(
    cell: _Cell, rows: Tensor, states: Sequence[Tensor], lengths: Tensor | None, backwards: bool
) -> list[Tensor]:
    def step(*values: Tensor) -> list[Tensor]:
        before, time, row = values[:-2], values[-2], values[-1]
        after = cell(row, *before)
        if lengths is None:
            return [*after, after[0]]
        alive = unsqueeze(time < lengths, 1)
        kept = [select(alive, new, old) for new, old in zip(after, before, strict=True)]
        return [*kept, select(alive, after[0], 0)]

    scanned = [iota(rows.shape[0]), rows]
    final, (y,) = scan_rows(step, states, [flip(x, 0) for x in scanned] if backwards else scanned)
    if second_answer(_NO_STEPS, known(rows.shape[0] == 0)):
        final = [full(state.shape, 0, state.dtype) for state in final]
    if lengths is not None:  # The text gives no last state to an empty sequence.
        final = [unspecified(state, unsqueeze(equal(lengths, 0), 1)) for state in final]
    return [flip(y, 0) if backwards else y, *final]


def _has_padded_steps(form: Form) -> bool:
    """The text does not say what Y holds past a sequence's end."""
    steps = form.operands[0].data.shape[form.attributes.get("layout", 0)]
    return 4 in form.operands and bool((form.operands[4].data < steps).any())


def _has_padded_steps_or_clips(form: Form) -> bool:
    """Nor does it say whether `clip` bounds the cell."""
    return _has_padded_steps(form) or "clip" in form.attributes


@operator("RNN", also=recur, underspecified=_has_padded_steps)
def rnn(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Length | None = None,
    initial_h: Cache | None = None,
    **options: Any,
) -> list[Tensor]:
    def cell_of(way: _Direction) -> _Cell:
        (f,) = way.functions
        return lambda row, h: [f(way.clipped(row + dot(h, way.recurrence) + way.bias))]

    return recur(cell_of, 1, ["Tanh"], [x, w, r, b, lengths], [initial_h], **options)


@operator("GRU", also=recur, underspecified=_has_padded_steps)
def gru(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Length | None = None,
    initial_h: Cache | None = None,
    *,
    linear_before_reset: int = 0,
    **options: Any,
) -> list[Tensor]:
    def cell_of(way: _Direction) -> _Cell:
        f, g = way.functions
        rz, rr, rh = equal_parts(way.recurrence, 1, 3)
        bz, br, bh = equal_parts(way.bias, 0, 3)

        def cell(row: Tensor, h: Tensor) -> list[Tensor]:
            xz, xr, xh = equal_parts(row, 1, 3)
            update = f(way.clipped(xz + dot(h, rz) + bz))
            reset = f(way.clipped(xr + dot(h, rr) + br))
            past = reset * (dot(h, rh) + bh) if linear_before_reset else dot(reset * h, rh) + bh
            return [(1 - update) * g(way.clipped(xh + past)) + update * h]

        return cell

    return recur(cell_of, 3, ["Sigmoid", "Tanh"], [x, w, r, b, lengths], [initial_h], **options)


@operator("LSTM", also=recur, underspecified=_has_padded_steps_or_clips)
def lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Length | None = None,
    initial_h: Cache | None = None,
    initial_c: Cache | None = None,
    peepholes: Tensor | None = None,
    *,
    input_forget: int = 0,
    **options: Any,
) -> list[Tensor]:
    inputs = [x, w, r, b, lengths]
    return lstm_of(inputs, [initial_h, initial_c], peepholes, input_forget, lambda h: h, options)


def lstm_of(
    inputs: Sequence[Any],
    initial: Sequence[Tensor | None],
    peepholes: Tensor | None,
    input_forget: int,
    fed_back: _Activation,
    options: Mapping[str, Any],
) -> list[Tensor]:
    """`fed_back` is what the hidden state goes through before it meets R."""

    def cell_of(way: _Direction) -> _Cell:
        f, g, squash = way.functions
        peeps: Sequence[Tensor | None] = [None] * 3
        if peepholes is not None:
            count, _, hidden = inputs[2].shape
            require_shape(peepholes, "P", count, 3 * hidden)
            peeps = equal_parts(part(peepholes, 0, way.index), 0, 3)

        def gate(total: Tensor, peep: Tensor | None, c: Tensor) -> Tensor:
            return f(way.clipped(total if peep is None else total + peep * c))

        def cell(row: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
            i, o, forget, new = equal_parts(row + dot(fed_back(h), way.recurrence) + way.bias, 1, 4)
            admitted = gate(i, peeps[0], c)
            kept = 1 - admitted if input_forget else gate(forget, peeps[2], c)
            c = kept * c + admitted * g(way.clipped(new))
            return [gate(o, peeps[1], c) * squash(c), c]

        return cell

    return recur(cell_of, 4, ["Sigmoid", "Tanh", "Tanh"], inputs, initial, **options)

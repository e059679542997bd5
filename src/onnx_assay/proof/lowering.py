"""A model as a program of primitives."""

import gc
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from operator import attrgetter

import numpy as np

from onnx_assay.core.errors import LimitError
from onnx_assay.core.program import Program
from onnx_assay.core.tensor import Value
from onnx_assay.models import Model
from onnx_assay.operators import Plan, plan_of
from onnx_assay.proof.passes import passes_by_primitive
from onnx_assay.proof.table import Table
from onnx_assay.proof.tracing import TooHard, Tracer
from onnx_assay.proof.walking import Trace, TracedWalk, declared_inputs

_STEPS_A_NODE = 100
_LEAST_STEPS = 20_000
_ROUNDS = 4


def step_budget(nodes: int) -> int:
    return _LEAST_STEPS + _STEPS_A_NODE * nodes


@contextmanager
def tracing() -> Iterator[None]:
    """A trace makes many objects and no garbage, so searching for cycles would only slow it."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        if collecting:
            gc.enable()


def trace_original(
    tracer: Tracer, plan: Plan, feeds: Mapping[str, Value], *, once: bool = False
) -> Trace:
    """Trace again while late facts would simplify early sizes, as they will in a candidate."""
    table, algebra = tracer.table, tracer.table.algebra
    for _ in range(_ROUNDS):
        equations = algebra.equations
        algebra.doubts.clear()
        trace = TracedWalk(tracer, plan).traced(feeds)
        if once:
            break
        doubts = list(algebra.doubts)
        if algebra.equations == equations and all(k.truth(asked) is None for k, asked in doubts):
            break
        table.forget_rewrites()
    return trace


def lower(model: Model, *, level: int = 0, disable: Iterable[str] = ()) -> Program:
    """The model's program after the passes up to `level`, but for those in `disable`."""
    plan = plan_of(model)
    budget = step_budget(sum(1 for _ in plan.all_steps()))
    tracer = Tracer(Table(), passes_by_primitive(level, disable), budget)
    feeds = declared_inputs(tracer, plan.graph.input)
    try:
        with tracing():
            trace = trace_original(tracer, plan, feeds)
    except TooHard:
        raise LimitError(f"{model.label} takes over {budget} steps to lower.") from None
    outputs = tuple(trace.outputs[name] for name in plan.outputs)
    return Program(tuple(feeds.values()), outputs, tracer.table.main, attrgetter("label"))

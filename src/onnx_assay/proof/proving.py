"""Proving two models equal: trace both into one table, and see whether their outputs meet."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import dropwhile, islice
from typing import NamedTuple, cast

import onnx

from onnx_assay.core.instructions import Instruction, Sizes, Untyped
from onnx_assay.core.sizes import Size, Undecided
from onnx_assay.core.symbolic import Formula
from onnx_assay.models import Model
from onnx_assay.operators import Plan, Step, plan_of
from onnx_assay.proof.constants import alike
from onnx_assay.proof.declarations import wrongly_declared
from onnx_assay.proof.diff import Change, changes
from onnx_assay.proof.domain import domain_text, suggested_sizes
from onnx_assay.proof.interface import declared_difference, defaulted, wrongly_fixed
from onnx_assay.proof.joining import Joiner
from onnx_assay.proof.lowering import step_budget, trace_original, tracing
from onnx_assay.proof.passes import MAX_LEVEL, Keep, passes_by_primitive
from onnx_assay.proof.regions import Part
from onnx_assay.proof.sensitivity import sensitive_steps
from onnx_assay.proof.table import Table
from onnx_assay.proof.tracing import Keeps, TooHard, Tracer
from onnx_assay.proof.untouched import untouched_steps
from onnx_assay.proof.walking import Trace, TracedWalk, declared_inputs, declared_size, stored

_TRACES = 6


@dataclass(frozen=True)
class Proof:
    proved: bool
    domain: str = ""
    """The inputs for which the proof, and each of the matches, holds."""
    reason: str = ""
    """Why there is no proof. It does not mean that the models differ."""
    diff: tuple[Change, ...] = ()
    is_located: bool = False
    """The diff holds every change."""
    matches: Mapping[str, str] = field(default_factory=dict)
    """From the name of a value in AFTER to that of an equal one in BEFORE."""
    suggested_sizes: tuple[Mapping[tuple[str, int], int], ...] = ()
    """Sizes, by input and axis, that BEFORE accepts and at which AFTER may fail or differ."""
    gaps: tuple[onnx.NodeProto, ...] = ()
    """The nodes of either model that have no rule."""
    masks: tuple[str, ...] = ()
    """The inputs that the domain takes to hold only 0 and 1."""
    narrow_domain: str = ""
    """Without a proof for all valid inputs, those for which there is one."""


class _Restricted(Exception):
    """Some values were joined for only a part of the inputs. The others need a diff."""

    def __init__(self, domain: str) -> None:
        self.domain = domain
        """The part on which the models were proved equal, if they were."""


@dataclass(frozen=True)
class _Task:
    before: Plan
    after: Plan
    lacking: Mapping[Step, str]
    budget: int
    masks: Collection[str]
    may_restrict: bool = True
    unrolls: bool = False


class _Retry(NamedTuple):
    keeps: Keeps
    quick: bool


@tracing()
def prove(before: Model, after: Model, masks: Collection[str] = ()) -> Proof:
    """`masks` names the inputs that are used as such."""
    problems = declared_difference(before, after)[0]
    plans = plan_of(before), plan_of(after)
    steps = [step for plan in plans for step in plan.all_steps()]
    lacking = {step: f"{step.label}: {step.gap}" for step in steps if step.gap}
    gaps, budget = tuple(step.node for step in lacking), step_budget(len(steps))
    if not _same_feeds(*plans):
        return Proof(False, reason=next(iter(problems), "the inputs differ in type"), gaps=gaps)
    try:
        task = _Task(*plans, lacking, budget, masks)
        try:
            proof = _settled(task)
        except _Restricted as narrow:
            proof = replace(
                _settled(replace(task, may_restrict=False)), narrow_domain=narrow.domain
            )
        if not proof.proved and _loops_differ(*plans):
            with suppress(TooHard, Undecided):
                unrolled = _settled(replace(task, unrolls=True, may_restrict=False))
                proof = unrolled if unrolled.proved else proof
    except TooHard:
        reason = f"the proof was given up after {budget} steps"
        return Proof(False, reason=reason, gaps=gaps)
    except Undecided as error:
        return Proof(False, reason=str(error), gaps=gaps)
    return replace(proof, proved=False, narrow_domain="", reason=problems[0]) if problems else proof


def _loops_differ(*plans: Plan) -> bool:
    """Whether one may be the other's unrolling. Turns that draw at random cannot be told apart."""
    steps = [[*plan.all_steps()] for plan in plans]
    if any(step.rule and step.rule.random for each in steps for step in each):
        return False
    before, after = (
        sorted(x.node.op_type for x in each if any(body.inputs for body in x.bodies.values()))
        for each in steps
    )
    return before != after


def _same_feeds(before: Plan, after: Plan) -> bool:
    """Whether what is fed to one model can be fed to the other."""
    known = {value.name: value.type.tensor_type for value in before.graph.input}
    for value in after.graph.input:
        old, new = known.get(value.name), value.type.tensor_type
        if old is None and value.name not in after.initializers:
            return False
        if old is not None and old.elem_type != new.elem_type:
            return False
        ranks = [
            len(x.shape.dim) if x is not None and x.HasField("shape") else None for x in (old, new)
        ]
        if old is not None and ranks[1] not in (None, ranks[0]):
            return False
    return True


def _settled(task: _Task) -> Proof:
    """Trace again until no rewrite has changed what a later step is sensitive to."""
    keeps: Keeps = {}
    quick = task.may_restrict  # Any other task follows one that failed.
    for _ in range(_TRACES):
        found = _attempt(task, keeps, quick=quick)
        if isinstance(found, Proof):
            return found
        keeps, quick = found
    raise Undecided("a rounding that differs may reach a step in a function")


def _stricter(tracer: Tracer, traces: Sequence[Trace]) -> tuple[Keeps, bool]:
    """What each primitive must keep, and whether one has lost any of that."""
    outputs = [item for trace in traces for item in trace.outputs.values()]
    needs = sensitive_steps(tracer.emitted, tracer.table.instructions, outputs)
    keeps = {step: dict(places) for step, places in tracer.keeps.items()}
    broken = False
    for use, keep in needs:
        places = keeps.setdefault(use.origin, {})
        had = places.get(use.place, Keep.NOTHING)
        broken |= bool(
            use.lost & keep & ~tracer.keeps.get(use.origin, {}).get(use.place, Keep.NOTHING)
        )
        places[use.place] = had | keep
    twins = {step: twin for trace in traces for step, twin in trace.twins.items() if twin in keeps}
    return keeps | {step: keeps[twin] for step, twin in twins.items()}, broken


def _attempt(task: _Task, keeps: Keeps, *, quick: bool) -> Proof | _Retry:
    """A quick attempt traces the original once, spares untouched nodes, and joins nothing."""
    table, before, after = Table(), task.before, task.after
    tracer = Tracer(table, passes_by_primitive(MAX_LEVEL), task.budget, keeps)
    tracer.unrolls = task.unrolls
    tracer.untouched = untouched_steps(before, after) if quick and not task.lacking else ()
    kept, fixed = set(after.inputs), defaulted(before.graph) - set(after.inputs)
    inputs = declared_inputs(tracer, [x for x in before.graph.input if x.name not in fixed])
    original = trace_original(tracer, before, inputs, once=quick)
    table.in_original = False
    feeds = {name: item for name, item in inputs.items() if name in kept}
    joiner = Joiner(tracer, original, [inputs[name] for name in task.masks if name in inputs])
    joiner.may_restrict = task.may_restrict
    candidate = TracedWalk(tracer, after, *[joiner.join] * (not quick)).traced(feeds)
    unequal = [
        name
        for name, item in candidate.outputs.items()
        if name in original.outputs and not _equal(original.outputs[name], item)
    ]
    # Outputs that are apart will hardly meet by fewer rewrites, so they need a full attempt.
    is_apart = quick and bool(unequal) and not task.lacking
    if is_apart or any(use.lost for use in tracer.emitted):
        stricter, is_broken = _stricter(tracer, (original, candidate))
        if is_broken or is_apart:
            return _Retry(stricter, quick=quick and not is_apart)
    rounds = any(Keep.BITS in use.lost for use in tracer.emitted)

    knowledge = table.main.knowledge
    unmet = list(_unmet_declarations(tracer, after, feeds))
    misdeclared = list(islice(wrongly_declared(candidate, knowledge, inputs), 4))
    if misdeclared and any(wrongly_declared(original, knowledge, inputs, outputs=True)):
        misdeclared = []  # A tool may believe the original, and infer more from it.
    unmet += misdeclared
    obligations = [
        *(tracer.obligations if unequal or quick else dropwhile(joiner.is_met, tracer.obligations))
    ]
    gaps = {**task.lacking, **original.gaps, **candidate.gaps}
    if quick and (obligations or unmet or candidate.errors) and not task.lacking:
        return _Retry(keeps, quick=False)
    if (joiner.is_narrow or joiner.restrictions) and (unequal or obligations):
        raise _Restricted("")
    provisos = joiner.provisos + ["no value is close to overflow or underflow"] * rounds
    domain = domain_text(knowledge, inputs, provisos)
    joiner.may_restrict = False
    matches = _matches(original, candidate, feeds)
    conditions = [item.condition for item in obligations if item.condition is not None]
    conditions += [condition for _, condition in unmet if condition is not None]
    conditions += _size_disagreements(original, candidate) if unequal else []
    diff: tuple[Change, ...] = ()
    whole = True
    if unequal:
        diff, whole = changes(tracer, original, candidate, feeds, unequal, joiner.join)
    diff = _with_sensitivity(diff, tracer, original)

    reasons = [
        *gaps.values(),
        *(f"the original is valid for no size of 1 or more: {x}" for x in original.errors[:1]),
        *(change.text for change in diff[:1]),
        *(f"the output {name!r} is computed in another way" for name in unequal[:1]),
        *map(str, candidate.errors[:1]),
        *(text for text, _ in unmet),
        *_changed_defaults(before, after),
        *wrongly_fixed(before.model, after.model, knowledge, inputs, candidate.outputs),
        *(
            f"{item.origin.label} needs {item.condition}, which the original does not"
            if item.condition is not None
            else f"{item.origin.label} may fail on values that the original accepts"
            for item in obligations[:1]
        ),
    ]
    if joiner.is_narrow:
        raise _Restricted("" if reasons else domain)
    return Proof(
        proved=not reasons,
        domain=domain,
        masks=tuple(x.parameters["name"] for x in joiner.restrictions),
        reason=next(iter(reasons), ""),
        diff=diff,
        is_located=whole and bool(diff),
        matches=matches,
        suggested_sizes=suggested_sizes(knowledge, inputs, conditions) if conditions else (),
        gaps=tuple(step.node for step in gaps),
    )


def _with_sensitivity(
    diff: Sequence[Change], tracer: Tracer, original: Trace
) -> tuple[Change, ...]:
    emitted = [use for use in tracer.emitted if use.origin in original.visits] if diff else []
    outputs = original.outputs.values()
    needs = sensitive_steps(
        emitted, tracer.table.instructions if diff else (), outputs, surely=True
    )
    fragile = {use.result for use, _ in needs}

    def is_sensitive(part: Part) -> bool:
        results = original.visits[part.last].results if part.last else ()
        return any(isinstance(x, Instruction) and x in fragile for x in results)

    return tuple(replace(change, is_sensitive=is_sensitive(change.parts[0])) for change in diff)


def _equal(original: Instruction, candidate: Instruction) -> bool:
    if original.is_constant and candidate.is_constant:
        same_type = (original.dtype, original.shape) == (candidate.dtype, candidate.shape)
        return same_type and alike(original, candidate, exactly=False)
    return original is candidate


def _changed_defaults(before: Plan, after: Plan) -> Iterator[str]:
    for name in sorted(defaulted(before.graph) & defaulted(after.graph)):
        if not _equal(stored(before, name), stored(after, name)):
            yield f"the default of the input {name!r} has changed"


def _unmet_declarations(
    tracer: Tracer, after: Plan, feeds: Mapping[str, Instruction]
) -> Iterator[tuple[str, Formula | None]]:
    """What the candidate declares of its inputs, and the original does not ensure."""
    named: dict[str, Size] = {}
    for declared in after.graph.input:
        item = feeds.get(declared.name)
        if item is None or isinstance(item, Untyped):
            continue
        for size, dim in zip(item.shape, declared.type.tensor_type.shape.dim, strict=False):
            wanted = declared_size(dim)
            wanted = named.setdefault(wanted, size) if isinstance(wanted, str) else wanted
            condition = True if wanted is None else size == wanted
            if not tracer.table.main.knowledge.truth(condition):
                text = f"the input {declared.name!r} now needs {size} == {wanted}"
                yield text, condition if isinstance(condition, Formula) else None


def _matches(original: Trace, candidate: Trace, feeds: Mapping[str, Instruction]) -> dict[str, str]:
    old, new = _named(original), _named(candidate)
    names = {item: name for name, item in reversed([*feeds.items(), *old.items()])}
    return {
        name: name if old.get(name) is item else names[item]
        for name, item in new.items()
        if item in names and not item.is_constant
    }


def _named(trace: Trace) -> dict[str, Instruction]:
    return {
        name: result
        for visit in trace.visits.values()
        if visit.scope.plan is trace.plan
        for name, result in zip(visit.step.outputs, visit.results, strict=False)
        if name and isinstance(result, Instruction)
    }


def _size_disagreements(original: Trace, candidate: Trace) -> list[Formula]:
    """The conditions on which values of one name have one shape, or hold the same sizes."""
    old, conditions = _named(original), []
    for name, item in _named(candidate).items():
        other = old.get(name, item)
        if other is item or isinstance(item, Untyped) or isinstance(other, Untyped):
            continue
        pairs = list(zip(item.shape, other.shape, strict=False))
        if isinstance(item, Sizes) and isinstance(other, Sizes) and item.dtype.is_integer:
            pairs += zip(item.elements.flat, other.elements.flat, strict=False)
        conditions += [cast(Formula, a == b) for a, b in pairs if isinstance(a == b, Formula)]
    return conditions

"""The task that a campaign hands to a worker: try some seeds on every subject.

All that it needs comes in its order and all that it finds goes back, so workers share no disk.
"""

import time
import traceback
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache

from onnx_assay import models
from onnx_assay.core.errors import AssayError, ModelError, OptionError
from onnx_assay.core.limits import limits
from onnx_assay.evaluation import first_overflow
from onnx_assay.fuzz.findings import (
    Filed,
    Finding,
    confirmed,
    investigate,
    is_beyond_dispute,
    passes_checker,
    sign_of,
)
from onnx_assay.fuzz.generation import Generated, Generator
from onnx_assay.fuzz.leads import vanished
from onnx_assay.fuzz.recognising import is_known
from onnx_assay.fuzz.unchanged import is_unchanged
from onnx_assay.inputs import Supply
from onnx_assay.models import Model
from onnx_assay.operators import plan_of
from onnx_assay.subjects import Chain, SubjectFailure, SubjectUnsupported, TransformHandle, resolve
from onnx_assay.trials import Examiner, Outcome, Subject, examine

OVERTIME_SECONDS = 15.0
"""For the shrinking that is under way when a campaign's time is up."""
_DIAGNOSIS_SECONDS = 45.0
_TASK_SECONDS = 4.0
# The search for inputs costs many trials. A runtime gets it on one model in so many, and a
# transform on one in so many of those whose change was not proved.
_SEARCHES_RUNTIME, _SEARCHES_TRANSFORM = 41, 9
_SEARCH_BYTES = 2**18
_CHECKS_UNCHANGED = 7  # One in this many, since the shapes that it declares inside may be new.
_RETRIES_AVOIDED = 11  # One in this many, since a need may have been blamed for its company.


@dataclass(frozen=True)
class Order:
    seeds: tuple[int, ...]
    generator: Generator
    subjects: tuple[str, ...]
    timeout: float
    seconds: float
    """What is left of the campaign's time."""
    known: tuple[Finding, ...] = ()
    avoided: Mapping[str, frozenset[str]] = field(default_factory=dict)
    """By subject, the needs that it seems to lack."""
    meant_for: Mapping[str, str] = field(default_factory=dict)
    """By seed, the subject of a model that only one is to try."""


@dataclass
class Attempt:
    """What became of one seed."""

    seed: int
    theme: str = ""
    operators: frozenset[str] = frozenset()
    needs: frozenset[str] = frozenset()
    verdicts: dict[str, str] = field(default_factory=dict)
    passes: dict[str, tuple[str, ...]] = field(default_factory=dict)
    vanished: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """For a transform that does not name its passes."""
    nodes: int = 1
    seconds: dict[str, float] = field(default_factory=dict)
    """What the first trial took on each subject."""
    findings: list[Filed] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    """Faults of our own, as tracebacks. One odd model must not end a campaign."""


@lru_cache(maxsize=32)
def subject_named(spec: str, timeout: float) -> Subject:
    return resolve(spec, timeout=timeout)


def search(order: Order) -> list[Attempt]:
    """It stops at a finding, so that this is stored and shared at once, and after a few seconds."""
    handles = [subject_named(name, order.timeout) for name in order.subjects]
    subjects = {handle.spec: handle for handle in handles}
    attempts, end = [], time.monotonic() + order.seconds
    pause = min(end, time.monotonic() + _TASK_SECONDS)
    for seed in order.seeds:
        attempts.append(attempt := Attempt(seed))
        try:
            _try(order, subjects, attempt, end)
        except OptionError:
            raise
        except Exception:
            attempt.errors.append(traceback.format_exc())
        if attempt.findings or time.monotonic() > pause:
            break
    return attempts


def _try(order: Order, subjects: Mapping[str, Subject], attempt: Attempt, end: float) -> None:
    try:
        generated = order.generator(attempt.seed)
    except OptionError:
        return  # The wanted operators are hard to fit, and this seed was unlucky.
    if not passes_checker(generated.model):
        return  # A tool may refuse what the checker refuses.
    attempt.theme, attempt.operators = generated.theme, generated.operators
    attempt.needs, attempt.nodes = generated.needs, generated.nodes
    only = order.meant_for.get(str(attempt.seed), "")
    model = models.load(generated.model)
    examiner = Examiner(model, generated.trials, inside=False)
    for spec, subject in sorted(subjects.items(), key=lambda item: item[0] != only):
        if only in subjects and spec != only and not attempt.findings:
            break  # After a finding the others try it too, since tools share code and ideas.
        if generated.needs & order.avoided.get(spec, set()) and attempt.seed % _RETRIES_AVOIDED:
            attempt.verdicts[spec] = "avoided"
            continue
        start = time.monotonic()
        try:
            outcome = _first_look(examiner, model, subject, attempt.seed)
        except AssayError as error:
            if isinstance(error, OptionError):
                raise
            # The generator rounds at every node and the oracle does not, so they may part ways.
            attempt.verdicts[spec] = "inconclusive"
            continue
        attempt.seconds[spec] = time.monotonic() - start
        outcome, shown = _searched(outcome, generated, subject) or (outcome, generated)
        attempt.verdicts[spec] = outcome.verdict
        if not outcome.is_defect:
            _note_leads(attempt, subject, model, outcome)
        elif (again := confirmed(outcome, shown, subject)) is None:
            attempt.verdicts[spec] = "inconclusive"
        elif not is_known(again, sign := sign_of(again, shown), shown, order.known):
            deadline = min(end + OVERTIME_SECONDS, time.monotonic() + _DIAGNOSIS_SECONDS)
            attempt.findings.append(investigate(again, shown, subject, sign, deadline))


def _first_look(examiner: Examiner, model: Model, subject: Subject, seed: int) -> Outcome:
    """A proof and a run cost more than most transforms, and an unchanged model needs neither."""
    if isinstance(subject, TransformHandle) and seed % _CHECKS_UNCHANGED:
        with suppress(SubjectFailure, SubjectUnsupported, ModelError):
            after = models.validate(subject.apply(model), model)
            if is_unchanged(model, after):
                return Outcome("proved")
            return examiner.compare(after)
    return examiner.examine(subject)


def _searched(
    outcome: Outcome, generated: Generated, subject: Subject
) -> tuple[Outcome, Generated] | None:
    """A defect that other inputs show, as `check` would choose them, and the model with those."""
    turns = _SEARCHES_RUNTIME if outcome.proof is None else _SEARCHES_TRANSFORM
    if outcome.verdict != "same" or (model := outcome.model) is None or generated.seed % turns:
        return None
    with suppress(AssayError), limits(tensor_bytes=_SEARCH_BYTES):
        found = examine(model, subject, Supply(model), inside=False)
        if not found.is_defect or found.trial is None:
            return None
        # Where the model itself overflows, a tool that is right in real numbers is no worse.
        inputs = found.trial.inputs
        if not first_overflow(plan_of(model), inputs) and is_beyond_dispute(model, inputs):
            return found, replace(generated, inputs=inputs)
    return None


def _note_leads(attempt: Attempt, subject: Subject, model: Model, outcome: Outcome) -> None:
    is_idle = outcome.verdict == "proved" and outcome.result is None
    if isinstance(subject, Chain) or attempt.seed < 0 or is_idle:
        return
    if (fired := subject.fired(model)) is not None:
        attempt.passes[subject.spec] = fired
    elif outcome.result is not None:
        attempt.vanished[subject.spec] = vanished(model, outcome.result)

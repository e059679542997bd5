"""The task that a campaign hands to a worker: try some seeds on every subject.

All that it needs comes in its order and all that it finds goes back, so workers share no disk.
"""

import time
import traceback
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from onnx_assay import models
from onnx_assay.core.errors import AssayError, OptionError
from onnx_assay.fuzz.findings import Filed, Finding, confirmed, investigate, passes_checker, sign_of
from onnx_assay.fuzz.generation import Generated, Generator
from onnx_assay.fuzz.recognising import is_known
from onnx_assay.models import Model
from onnx_assay.subjects import Chain, resolve
from onnx_assay.trials import Examiner, Subject

OVERTIME_SECONDS = 15.0
"""For the shrinking that is under way when a campaign's time is up."""
_DIAGNOSIS_SECONDS = 45.0
_TASK_SECONDS = 2.0
_ASKS_FOR_PASSES = 4  # One model in this many, since asking costs as much as a trial.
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


@dataclass
class Attempt:
    """What became of one seed."""

    seed: int
    theme: str = ""
    operators: frozenset[str] = frozenset()
    needs: frozenset[str] = frozenset()
    verdicts: dict[str, str] = field(default_factory=dict)
    passes: dict[str, tuple[str, ...]] = field(default_factory=dict)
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
    attempt.needs = generated.needs
    model = models.load(generated.model)
    examiner = Examiner(model, generated.trials, inside=False)
    for spec, subject in subjects.items():
        if generated.needs & order.avoided.get(spec, set()) and attempt.seed % _RETRIES_AVOIDED:
            attempt.verdicts[spec] = "avoided"
            continue
        try:
            outcome = examiner.examine(subject)
        except AssayError as error:
            if isinstance(error, OptionError):
                raise
            # The generator rounds at every node and the oracle does not, so they may part ways.
            attempt.verdicts[spec] = "inconclusive"
            continue
        attempt.verdicts[spec] = outcome.verdict
        if not outcome.is_defect:
            attempt.passes[spec] = _fired(subject, model, generated)
        elif (again := confirmed(outcome, generated, subject)) is None:
            attempt.verdicts[spec] = "inconclusive"
        elif not is_known(again, sign := sign_of(again, generated), generated, order.known):
            deadline = min(end + OVERTIME_SECONDS, time.monotonic() + _DIAGNOSIS_SECONDS)
            attempt.findings.append(investigate(again, generated, subject, sign, deadline))


def _fired(subject: Subject, model: Model, generated: Generated) -> tuple[str, ...]:
    if isinstance(subject, Chain) or generated.seed % _ASKS_FOR_PASSES:
        return ()
    return subject.fired(model) or ()

"""Accepting either answer where the standard's text allows two."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import combinations, islice
from typing import TypeAlias

from onnx_assay.core.answers import Question, answering
from onnx_assay.evaluation import run_as_declared
from onnx_assay.inputs import Trial
from onnx_assay.operators import NodeError, Plan
from onnx_assay.trials.outcome import Outcome
from onnx_assay.trials.verdicts import Attempt, Seen

_MOST_TRIED = 31  # Every way to answer five questions. Each costs a whole attempt.
_REFUSED, _FAILED, _WRONG_SHAPE, _WRONG_VALUE, _RIGHT = range(5)
_Found: TypeAlias = Seen | Outcome | NodeError


def with_either_answer(plan: Plan, attempt: Attempt) -> Attempt:
    """Try again with other answers to the plan's open questions before a defect stands.

    A second model is read with the same answers. A question that only it raises keeps its first
    answer, since the original gave it no such freedom.
    """
    return partial(_attempt, plan, attempt)


def _attempt(plan: Plan, attempt: Attempt, trial: Trial) -> Seen | Outcome:
    first, asked = _answered(attempt, trial, ())
    if not asked or _closeness(first) == _RIGHT:
        return _with_warnings(first, asked, ())
    best: tuple[_Found, Collection[Question], Collection[Question]] = first, asked, ()
    for second in islice(_other_answers(plan, trial), _MOST_TRIED):
        found, more = _answered(attempt, trial, second)
        if isinstance(found, NodeError) and isinstance(first, Outcome) and first.symptom == "error":
            reason = f"a model that is valid for only one answer to {second[0].topic}"
            return Outcome("inconclusive", None, f"it failed on {reason}: {first.message}")
        if _closeness(found) > _closeness(best[0]):
            best = found, more, second
        if _closeness(found) == _RIGHT:
            break
    return _with_warnings(*best)


def _answered(
    attempt: Attempt, trial: Trial, second: Collection[Question]
) -> tuple[_Found, Collection[Question]]:
    with answering(second) as answers:
        try:
            return attempt(trial), answers.asked
        except NodeError as error:
            return error, answers.asked


def _other_answers(plan: Plan, trial: Trial) -> Iterator[tuple[Question, ...]]:
    """Sets of questions to answer the second way, the smallest first."""
    questions = _questions(plan, trial, ())
    # One answer may raise another question, as when it changes a size.
    questions += [x for x in _questions(plan, trial, questions) if x not in questions]
    for count in range(1, len(questions) + 1):
        yield from combinations(questions, count)


def _questions(plan: Plan, trial: Trial, second: Collection[Question]) -> list[Question]:
    with answering(second) as answers, suppress(NodeError):
        run_as_declared(plan, trial.inputs)
    return list(answers.asked)


def _closeness(found: _Found) -> int:
    """A defect is reported under the answers that the subject seems to have taken."""
    if isinstance(found, NodeError):
        return _REFUSED
    if isinstance(found, Outcome):
        return _FAILED
    if found.assessment.first is None:
        return _RIGHT
    return _WRONG_VALUE if found.assessment.first.mismatch.symptom == "value" else _WRONG_SHAPE


def _with_warnings(
    found: _Found, asked: Collection[Question], second: Collection[Question]
) -> Seen | Outcome:
    if isinstance(found, NodeError):
        raise found
    warnings = (
        f"the standard allows two answers to {x.topic}: {x.first}, or {x.second}. "
        f"The {'second' if x in second else 'first'} was taken, and other tools may take the other"
        for x in asked
    )
    return replace(found, warnings=(*found.warnings, *warnings))

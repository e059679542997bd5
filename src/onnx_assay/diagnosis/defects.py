"""Telling one defect from another, and trying a subject within a budget."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from onnx_assay.core.errors import AssayError
from onnx_assay.inputs import Trial
from onnx_assay.models import Model
from onnx_assay.oracle import Tolerance
from onnx_assay.subjects import RuntimeHandle, TransformHandle
from onnx_assay.subjects.links import Remote
from onnx_assay.trials import Outcome, examine

_WORDS = 24  # Of a message. The rest is often a dump of the model or the stack.
_GLARING = 1e4  # A score that stays above the threshold when rounding builds up unanchored.
# A step counts for more where it takes longer: a new worker, a wait, or a large model.
_FOR_A_CRASH, _FOR_A_SECOND = 5, 2
_NODES_A_STEP, _MOST_FOR_SIZE = 50, 12
_PATIENCE = 30.0  # Seconds that a subject gets once it has been seen to hang.


class OutOfSteps(Exception):
    pass


def is_same_defect(one: Outcome, other: Outcome) -> bool:
    """Whether `other` has the symptom of `one` and, where no value is wrong, its words."""
    if not other.is_defect or (one.first is None) != (other.first is None):
        return False
    if one.first is not None:
        return other.symptom in (one.symptom, one.first.mismatch.symptom)
    # A result that refuses an input is called invalid, or only different if it takes another.
    alike = one.symptom == other.symptom or {one.symptom, other.symptom} == {
        "shape",
        "invalid-model",
    }
    return alike and _words(one) == _words(other)


def _words(outcome: Outcome) -> list[str]:
    """A message without names, sizes and places, which change as a model shrinks."""
    text = outcome.message
    if outcome.link is not None:
        text = text.replace(outcome.link.spec, "")
    if outcome.symptom in ("crash", "interface"):
        text = re.split(r"\. It last wrote|; ", text)[0]
    text = re.sub(r"""(?<!\w)('[^']*'|"[^"]*")|\[[^\]]*\]|\{[^}]*\}""", " ", text)
    return re.findall(r"(?<![\w/.-])[A-Za-z]+(?![\w/-])", text)[:_WORDS]


def is_cured(outcome: Outcome) -> bool:
    """An inconclusive result counts if the subject's values were judged and none was wrong."""
    return outcome.verdict in ("same", "proved") or (
        outcome.verdict == "inconclusive" and outcome.tried > 0
    )


def needs_inside(outcome: Outcome) -> bool:
    """Whether the outputs alone might not show this defect."""
    first, output = outcome.first, outcome.output
    if first is None:
        return False
    return output is None or (first.name != output.name and output.score < _GLARING)


class Bench:
    """Tries the subject of one defect on other models, and with passes off."""

    def __init__(
        self,
        outcome: Outcome,
        tolerance: Tolerance,
        steps: int,
        progress: Callable[[str], None] = lambda text: None,
    ) -> None:
        assert outcome.link is not None
        link: RuntimeHandle | TransformHandle = outcome.link
        if outcome.symptom == "hang" and isinstance(link.link, Remote):
            link = replace(link, link=replace(link.link, timeout=min(link.link.timeout, _PATIENCE)))
        self.link, self.tolerance, self.steps, self.progress = link, tolerance, steps, progress

    def spend(self, model: Model) -> None:
        if self.steps <= 0:
            raise OutOfSteps
        self.steps -= 1 + min(len(model.proto.graph.node) // _NODES_A_STEP, _MOST_FOR_SIZE)

    def run(
        self, model: Model, trial: Trial | None, off: Sequence[str] = (), *, inside: bool = False
    ) -> Outcome:
        """Raises OutOfSteps."""
        self.spend(model)
        link = self.link.without(off) if off else self.link
        try:
            outcome = examine(model, link, [trial] if trial else [], self.tolerance, inside=inside)
        except AssayError as refusal:
            return Outcome("inconclusive", None, str(refusal))
        if outcome.symptom in ("crash", "hang"):
            self.steps -= _FOR_A_CRASH
        if outcome.symptom == "hang" and isinstance(link.link, Remote):
            self.steps -= round(_FOR_A_SECOND * link.link.timeout)
        return outcome

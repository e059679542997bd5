"""Telling that a defect is already filed, for much less than a diagnosis costs."""

import random
from collections import Counter
from collections.abc import Sequence
from difflib import SequenceMatcher

from onnx_assay.fuzz.findings import NARROWS_DOUBLES, Finding
from onnx_assay.fuzz.generation import Generated
from onnx_assay.trials import Outcome, examine


def is_known(outcome: Outcome, sign: str, generated: Generated, known: Sequence[Finding]) -> bool:
    """A finding explains a defect if the model has its operators and its cure works here too.

    One defect often shows with many operators. So the more findings a pass or a sign has, the
    less often a defect that shares it is looked into, whatever its operators.
    """
    link, model = outcome.link, outcome.model
    assert link is not None and model is not None
    alike = [x for x in known if x.tool == link.spec and x.result.symptom == outcome.symptom]
    present = [finding for finding in alike if generated.operators >= set(finding.operators)]
    luck = random.Random(generated.seed).random()

    def is_crowded(findings: int) -> bool:
        return luck > 0.25**findings

    same_sign = [finding for finding in alike if _resembles(finding.sign, sign)]
    telling = outcome.first is None or sign == NARROWS_DOUBLES
    if telling and any(finding in present for finding in same_sign):
        return True
    if any(sign in (x.sign, *x.operators) and not x.result.passes for x in present):
        return True
    if same_sign and telling and is_crowded(2 * len(same_sign)):
        return True
    counts = Counter(name for finding in alike for name in finding.result.passes)
    off = {name for finding in present for name in finding.result.passes}
    off.update(name for name, count in counts.items() if is_crowded(count - 1))
    off &= set(link.passes)
    if not off:
        return False
    trials = [outcome.trial] if outcome.trial else generated.trials
    return not examine(model, link.without(sorted(off)), trials, inside=False).is_defect


def _resembles(one: str, other: str) -> bool:
    """The messages of one defect differ in a word or two, such as an operator's name."""
    return SequenceMatcher(None, one.split(), other.split()).ratio() >= 0.8

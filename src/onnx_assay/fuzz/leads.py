"""Going back to the models on which a tool did something, with one more change.

A pass fires on few models, and is wrong on few of those. So each pass gets the same number of
variations of the models that made it fire, however rare they are, and only its tool runs them.
"""

import random
from dataclasses import dataclass, field

from onnx_assay.fuzz.generation import variation
from onnx_assay.models import Model
from onnx_assay.operators import plan_of

_KEPT = 4  # Models for each lead.
_FEW_NODES = 4
_INTO = " into "
_PAIRS_A_PASS = 16  # A pass removes many pairs of operators, and each pair is a lead.
_HEAD_START = 10  # Tries, so that a new lead does not take every turn.
_FOR_A_FINDING = 60  # Tries that a pass is charged, since the innocent need them more.


def vanished(before: Model, after: Model) -> tuple[str, ...]:
    """The pairs of neighbours that a transform did away with. They stand in for unnamed passes."""
    return tuple(sorted(_pairs(before) - _pairs(after)))


def _pairs(model: Model) -> set[str]:
    plan = plan_of(model)
    varying = plan.downstream(plan.inputs) & plan.producers.keys()
    return {
        f"{plan.producers[name].node.op_type}{_INTO}{step.node.op_type}"
        for step in plan.steps
        for name in step.inputs
        if name in varying
    }


@dataclass
class Lead:
    seeds: tuple[int, ...] = ()
    tries: int = 0


@dataclass
class Leads:
    known: dict[str, dict[str, Lead]] = field(default_factory=dict)
    """By subject, then by pass or pair."""
    drawn: int = 0

    def note(self, subject: str, name: str, seed: int, nodes: int) -> None:
        """In a small model, a change is likelier to hit what the pass looks at."""
        lead = self.known.setdefault(subject, {}).setdefault(name, Lead())
        if not lead.seeds or random.Random(seed).random() < (_FEW_NODES / nodes) ** 2:
            lead.seeds = (*lead.seeds, seed)[-_KEPT:]

    def convict(self, subject: str, name: str) -> None:
        self.known.setdefault(subject, {}).setdefault(name, Lead()).tries += _FOR_A_FINDING

    def draw(self, count: int) -> dict[int, str]:
        """The seeds of up to so many variations, each with its subject."""
        leads = [
            (subject, lead, (_HEAD_START + lead.tries) * (_PAIRS_A_PASS if _INTO in name else 1))
            for subject, named in self.known.items()
            for name, lead in named.items()
            if lead.seeds
        ]
        if not leads:
            return {}
        source, seeds = random.Random(self.drawn), {}
        for subject, lead, _ in source.choices(leads, [spent**-2 for *_, spent in leads], k=count):
            seeds[variation(source.choice(lead.seeds), lead.tries, self.drawn)] = subject
            lead.tries, self.drawn = lead.tries + 1, self.drawn + 1
        return seeds

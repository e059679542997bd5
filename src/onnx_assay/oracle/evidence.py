"""What the walks find, and which of it counts against a subject."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto

from onnx_assay.operators import Step
from onnx_assay.oracle.anchoring import AnchoredWalk, Past
from onnx_assay.oracle.judging import Judgement, Mismatch
from onnx_assay.oracle.tolerance import CONVICTION

_GROSS = 0.01 * CONVICTION.threshold  # An error of 1%, which no lost digit or epsilon makes.


class Showing(Enum):
    """How far the inner values that come with some outputs can be trusted."""

    AS_RUN = auto()
    ASIDE = auto()
    """One may have been computed only to be shown, beside a fused kernel that never reads it."""
    NAMESAKES = auto()
    """They are another model's, in which a name may hold something else altogether."""


@dataclass(frozen=True)
class Fault:
    name: str
    mismatch: Mismatch
    score: float


@dataclass(frozen=True)
class Assessment:
    first: Fault | None = None
    """The first value that is wrong."""
    output: Fault | None = None
    """An output that is wrong. A subtle defect may show in none."""
    undecided: str | None = None
    """Why a mismatch could not be told from rounding."""
    resolutions: Mapping[str, float] = field(default_factory=dict)
    scores: Mapping[str, float] = field(default_factory=dict)
    """Each judged value's worst error as a share of its allowance, in the order of the graph."""
    anchored: Collection[str] = ()
    gaps: Mapping[Step, str] = field(default_factory=dict)
    excused: bool = False
    """Some element differs where any value is right."""
    left_open: bool = False
    """The walk met a value that the standard leaves open."""
    random: Collection[str] = ()
    """The values that were drawn, or follow from a draw that was not taken from the subject."""


@dataclass(frozen=True)
class Look:
    """One walk, and each value that was judged on it."""

    walk: AnchoredWalk
    judgements: dict[str, Judgement]

    def past(self, name: str) -> Past:
        return self.walk.pasts.get(name, Past())


def standing(
    faults: list[Fault], second: Look, outputs: Collection[str], showing: Showing
) -> list[Fault]:
    """Leave out values that have only changed their meaning, and those that they misled.

    A tool may keep a value's name while it moves a scale or a transpose past it. The later
    values then follow from the right one, and not from the one shown.
    """
    cleared, excused, namesakes = set(), set(second.walk.renamed), set()
    for fault in faults:
        own, odd = second.judgements.get(fault.name), second.past(fault.name).odd
        if own is not None and odd and not own.mismatch:
            namesakes.add(fault.name)
            if not own.is_coarse:
                cleared.add(fault.name)
                excused |= odd
        elif own is not None and not own.score * (own.resolution or 0) < _GROSS:
            namesakes.add(fault.name)
    for name in outputs:
        found, behind = second.judgements.get(name), {name, *second.past(name).odd}
        if found is None or found.mismatch or found.is_coarse:
            excused -= behind
        if found is not None and found.mismatch:
            namesakes -= behind
    innocent = cleared | excused | (namesakes if showing is Showing.NAMESAKES else set())
    return [fault for fault in faults if fault.name not in innocent]


def never_undone(faults: list[Fault], second: Look) -> str | None:
    """Why a changed value that no output shows is not acquitted either.

    The nodes behind it are as they were, so they ignore the change on every input or just on these.
    """
    undone = set(second.walk.renamed)
    for fault in faults:
        own = second.judgements.get(fault.name)
        if own is None or not own.mismatch:
            undone |= {fault.name, *second.past(fault.name).odd}
    left = (fault.name for fault in faults if fault.name not in undone)
    reason = "{!r} has changed and nothing undoes that, but no output shows it on the inputs tried"
    return next(map(reason.format, left), None)

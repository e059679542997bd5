"""The fewest passes whose removal cures a defect."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from onnx_assay.core.errors import AssayError
from onnx_assay.diagnosis.defects import Bench, OutOfSteps, is_cured, is_same_defect, needs_inside
from onnx_assay.inputs import Supply, Trial, fitted
from onnx_assay.operators import plan_of
from onnx_assay.oracle import Tolerance
from onnx_assay.trials import Outcome

STEPS = 400
STRICT = Tolerance()
_FEW = 4  # Passes that are quicker to try one by one than by halves.


@dataclass(frozen=True)
class Cure:
    passes: tuple[str, ...] = ()
    """The defect was seen to go with these off."""
    stays: bool = False
    """It was seen with every pass off, so it is the kernel's or the importer's."""
    doubt: str | None = None
    """Why neither could be said of a subject that has passes."""


def find_cure(
    outcome: Outcome,
    tolerance: Tolerance = STRICT,
    *,
    trials: Iterable[Trial] = (),
    steps: int = STEPS,
) -> Cure:
    """Search on the model of a defect. One of `trials` is used if the outcome has none."""
    return search(outcome, trial_of(outcome, trials), Bench(outcome, tolerance, steps))


def trial_of(outcome: Outcome, trials: Iterable[Trial]) -> Trial | None:
    """A transform may fail before any input is made. Judging its cure needs one."""
    if outcome.trial is not None or outcome.model is None:
        return outcome.trial
    try:
        trial = next(iter(trials), None) or next(iter(Supply(outcome.model)))
    except (AssayError, StopIteration):
        return None
    return Trial(fitted(trial.inputs, plan_of(outcome.model)), trial.label)


def search(outcome: Outcome, trial: Trial | None, bench: Bench) -> Cure:
    model, every = outcome.model, bench.link.passes
    if model is None or not every:
        return Cure(stays=bool(bench.link.parts.off) or hasattr(bench.link.adapter, "passes"))
    seen: dict[frozenset[str], Outcome] = {}
    inside = needs_inside(outcome)

    def without(off: Sequence[str]) -> Outcome:
        if frozenset(off) not in seen:
            bench.progress(f"trying with {len(off)} of {len(every)} passes off")
            seen[frozenset(off)] = bench.run(model, trial, off, inside=inside)
        return seen[frozenset(off)]

    def cures(off: Sequence[str]) -> bool:
        found = without(off)
        return is_cured(found) or (trial is None and found.verdict == "inconclusive")

    try:
        # Any pass would seem to cure a defect that comes and goes, or that outputs do not show.
        if not without(()).is_defect:
            seen.clear()
            inside = True
            if not without(()).is_defect:
                return Cure(doubt="it did not show again on the same input")
        if is_same_defect(outcome, without(every)):
            return Cure(stays=True)
        # Of two passes that each cure, the earlier one has usually only prepared the ground.
        fired = (bench.link.fired(model) or ())[::-1]
        order = [*fired, *(name for name in every if name not in fired)]
        passes = fewest(order, cures, len(fired))
    except OutOfSteps:
        cured = [off for off, found in seen.items() if is_cured(found)]
        if not cured:
            return Cure(doubt="the search ran out of steps")
        passes = [name for name in every if name in min(cured, key=len)]
    return (
        Cure(tuple(passes)) if passes else Cure(doubt="every choice of passes that was tried fails")
    )


def fewest(order: list[str], cures: Callable[[Sequence[str]], bool], fired: int) -> list[str]:
    """Earlier passes are preferred: tools list their narrow rules before whole stages."""

    def single(names: Iterable[str]) -> list[str]:
        return next(([name] for name in names if cures([name])), [])

    if found := single(order[: min(fired, _FEW)]):
        return found
    if not cures(order):  # Some tools cannot do without one of their passes.
        return single(order)
    needed: list[str] = []
    rest = order
    while not needed or not cures(needed):
        low, high = 0, len(rest)
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (low, middle) if cures([*needed, *rest[:middle]]) else (middle, high)
        needed.append(rest[low])
        rest = rest[:low]
    for name in list(needed):
        others = [each for each in needed if each != name]
        needed = others if others and cures(others) else needed
    needed.sort(key=order.index)
    return (len(needed) > 1 and single(order[:fired])) or needed

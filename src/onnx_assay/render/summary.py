"""What every form says of several models at once, of a gate and of an upgrade."""

from collections import Counter

from onnx_assay.checks import Report, Result
from onnx_assay.checks.report import MAY_HIDE, STATUSES

_OF_UPGRADE = {"new": "broke", "worse": "broke", "known": "stayed", "passes": ""}


def counted(count: int, one: str, many: str | None = None) -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def has_several(report: Report) -> bool:
    return report.gate is not None or any(result.model for result in report.results)


def model_name(result: Result) -> str:
    return f"{result.model or ''}{f' ({result.name})' if result.name else ''}"


def subject_name(result: Result) -> str:
    if result.refused:
        return ""
    if result.subject == result.model:
        return "comparison" + (f" on {result.drift.on}" if result.drift and result.drift.on else "")
    return f"{result.subject} {result.version}".strip()


def status(result: Result, report: Report) -> str:
    """One word for how it stands, and none for a pass that was one before."""
    if result.standing is None or report.gate is None:
        return ""
    word = result.standing.status
    if report.gate.old:
        return word if result.standing.is_figure else _OF_UPGRADE.get(word, word)
    return (
        "accepted" if report.gate.accepted and result.standing.fails else word.replace("passes", "")
    )


def standing(result: Result, report: Report) -> str:
    was = result.standing.was if result.standing else ""
    return status(result, report) + f": it was {was}" * bool(was)


def in_order(report: Report) -> list[tuple[int, Result]]:
    """With each one's number. What needs a reader's eye comes first."""

    def urgency(result: Result) -> tuple[int, bool]:
        if result.standing:
            return STATUSES.index(result.standing.status), not result.is_defect
        return int(result.ok) - result.refused, not result.is_defect

    return sorted(enumerate(report.results, 1), key=lambda pair: urgency(pair[1]))


def headline(report: Report) -> str:
    refused = len({result.model for result in report.results if result.refused})
    rest = f"; {counted(refused, 'model')} could not be checked" * bool(refused)
    if report.gate is None:
        return _of_models(report) + rest
    counts = Counter(status(result, report) for result in report.results)
    counts["no longer seen"] = len(report.gate.gone)

    def tally(*names: str) -> list[str]:
        return [f"{counts[name]:,} {name}" for name in names if counts[name]]

    if report.gate.old:
        parts = [f"{counts[name]:,} {name}" for name in ("broke", "fixed", "stayed")]
        moved = ", ".join(parts + tally("worse", "better", "no longer seen"))
        return f"From {report.gate.old} to {report.gate.new}: {moved}{rest}"
    if report.gate.accepted:
        findings = counted(sum(not result.ok for result in report.results), "finding")
        return f"Accepted: {report.gate.baseline} now holds {findings}"
    counts["pass"] = sum(x.ok and not status(x, report) for x in report.results)
    parts = tally("new", "worse", "fixed", "better", "known", "pass")
    does = "passes" if report.ok else "fails" if report.failing else "is not finished"
    return f"The gate {does}: {', '.join(parts) or 'nothing was judged'}{rest}"


def _of_models(report: Report) -> str:
    every = {result.model for result in report.results}
    wrong = {result.model for result in report.results if result.is_defect}
    refused = {result.model for result in report.results if result.refused}
    unknown = {result.model for result in report.results if not result.ok} - wrong - refused
    total = counted(len(every), "model")
    doubt = f"; {len(unknown):,} could not be judged" * bool(unknown)
    if wrong:
        return f"{len(wrong):,} of {total} show{'s' * (len(wrong) == 1)} a defect{doubt}"
    passed = len(every - unknown - refused)
    return f"{passed:,} of {total} pass{'es' * (passed == 1)}{doubt}"


def notes(report: Report) -> list[str]:
    """What follows the table."""
    gate = report.gate
    if gate is None:
        return []
    texts = [f"No longer seen: {text}" for text in gate.gone]
    texts += [
        f"The finding in {model_name(result)} on {subject_name(result)}: {warning}."
        for result in report.results
        for warning in result.warnings
        if warning.startswith(MAY_HIDE)
    ]
    if gate.cached:
        texts.append(f"{gate.cached:,} of {counted(gate.tasks, 'check')} came from the cache.")
    if gate.old or gate.accepted or report.interrupted:
        return texts
    statuses = {result.standing.status for result in report.results if result.standing}
    if any(result.refused for result in report.results):
        texts.append("No baseline is written while a model cannot be checked.")
    elif report.failing:
        texts.append(f"To live with these, run gate --accept and commit {gate.baseline}.")
    elif gate.gone or statuses & {"fixed", "better"}:
        texts.append("Run gate --accept, so that what has improved cannot slip back unseen.")
    return texts

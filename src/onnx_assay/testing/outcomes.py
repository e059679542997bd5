"""From an assertion's results to a pass, a skip or a failure."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TypeAlias
from unittest import SkipTest

from onnx_assay.checks import Report, Result
from onnx_assay.core.errors import OptionError
from onnx_assay.core.text import printable
from onnx_assay.render import plain_text
from onnx_assay.testing.context import current
from onnx_assay.trials.outcome import Routine

# pytest and unittest leave out the frames of a module that has these.
__tracebackhide__ = __unittest = True

Allow: TypeAlias = str | Iterable[str]
_ALLOWABLE = ("inconclusive", "unsupported")


class AssayFailure(AssertionError):
    """A failed assertion. A mistake in the test itself is an AssayError."""

    report: Report | None = None
    """None for a failure of structure, where nothing was run."""


class AssayWarning(UserWarning):
    """An assertion passed, but checked less than it may seem to."""


def allowed(allow: Allow) -> frozenset[str]:
    verdicts = frozenset([allow] if isinstance(allow, str) else allow)
    for verdict in verdicts.difference(_ALLOWABLE):
        raise OptionError(f"a test may allow {' or '.join(_ALLOWABLE)}, and not {verdict!r}.")
    return verdicts


def named(results: Iterable[Result], pattern: str) -> list[Result]:
    """The results with each one's subject and version put in the place of `{}`."""
    return [
        replace(x, subject=pattern.replace("{}", f"{x.subject} {x.version}".strip()), version="")
        for x in results
    ]


def conclude(
    results: Sequence[Result],
    allow: frozenset[str],
    seed: int,
    *,
    notes: Iterable[str] = (),
    cause: BaseException | None = None,
) -> Report:
    """Must be called by the assertion itself, so that a warning points at the test."""
    report, context = Report(tuple(results), seed=seed), current()
    context.seeds.add(seed)
    allow |= {"unsupported"} if context.skips_unsupported else set()
    if failed := [x for x in results if not x.ok and x.verdict not in allow]:
        failure = AssayFailure(_message(report, failed))
        failure.report = report
        raise failure from cause
    excused = [f"{x.subject}: {x.verdict}: {x.message}" for x in results if not x.ok]
    refused = [result.verdict == "unsupported" for result in results]
    if all(refused) or (any(refused) and context.skips_unsupported):
        raise SkipTest("; ".join(excused))
    remarks = (text for x in results for text in x.warnings if not isinstance(text, Routine))
    for text in dict.fromkeys([*notes, *excused, *remarks]):
        warnings.warn(text, AssayWarning, stacklevel=3)
    return report


def _message(report: Report, failed: Sequence[Result]) -> str:
    """The first line is all that pytest's summary shows."""
    heading = "; ".join(f"{result.subject}: {result.verdict}" for result in failed)
    body = "\n".join(plain_text(Report((result,))) for result in report.results).rstrip()
    lines = [printable(heading), "", body, f"seed {report.seed}"]
    if not any(result.is_defect for result in failed):
        verdicts = sorted({result.verdict for result in failed})
        lines.append(f"Nothing was found wrong. To accept that, pass allow={verdicts}.")
    elif any(result.smallest and not result.reproducer for result in failed):
        lines.append("For a reproducer and a bug report, run pytest with --assay-repro DIR.")
    return "\n".join(lines)

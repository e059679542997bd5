"""What a check found, as plain data."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from onnx_assay.checks.attachments import Attachment
from onnx_assay.checks.evidence import Evidence
from onnx_assay.checks.storing import from_plain, to_plain
from onnx_assay.core.errors import InputError
from onnx_assay.drift import Drift, Figures
from onnx_assay.models import write_atomically
from onnx_assay.models.sources import SourceLine

FORMAT = 1
"""A field may be added within a format, if it has a default. Anything else needs a migration."""
THE_MODEL = "the model itself"
"""The subject of a result that blames the model, and no tool."""
THE_FILE = "the file"
"""The subject of a result that says why one of several models could not be checked."""
MAY_HIDE = "it may hide another defect, since "
"""How a warning starts where the gate could not see all that lies behind a finding."""
EXPECTED = "the expected outputs"
VERDICTS = ("proved", "same", "differs", "failed", "unsupported", "inconclusive")
STATUSES = ("new", "worse", "fixed", "better", "known", "passes")


@dataclass(frozen=True)
class Node:
    name: str
    op_type: str
    outputs: tuple[str, ...]
    inputs: tuple[str, ...] = ()
    within: tuple[str, ...] = ()
    """The calls and the nodes with subgraphs that it lies in, outermost first."""
    source: SourceLine | None = None

    def __str__(self) -> str:
        text = f"{', '.join(self.outputs)} = {self.op_type}({', '.join(self.inputs)})"
        places = [repr(self.name)] * bool(self.name) + [f"in {x}" for x in reversed(self.within)]
        return f"{text}  {' '.join(places)}".rstrip()


@dataclass(frozen=True)
class Difference:
    """Where a value is wrong. For a wrong value, this is its worst element."""

    name: str
    place: str
    seen: str
    expected: str
    allowed: float | None = None
    wrong: int = 0
    total: int = 0


@dataclass(frozen=True)
class Change:
    """Something in which two models differ, and that no proof covers."""

    text: str
    status: str
    """`shown` by an input, `harmless`, or `unreached` by any."""
    reason: str = ""


@dataclass(frozen=True)
class Standing:
    """How a result stands against a baseline, or against a tool's older version."""

    status: str
    """`new`, `worse`, `known`, `better`, `fixed` or `passes`."""
    was: str = ""
    is_figure: bool = False
    """The verdict is as it was, and a figure has moved."""

    def __post_init__(self) -> None:
        if self.status not in STATUSES:
            raise ValueError(f"{self.status!r} is not a standing")

    @property
    def fails(self) -> bool:
        return self.status in ("new", "worse")


@dataclass(frozen=True)
class Gate:
    """What the results of `gate` or `upgrade` were held against."""

    baseline: str | None = None
    accepted: bool = False
    """This run wrote the baseline."""
    old: str | None = None
    new: str | None = None
    """The two versions of an upgrade."""
    gone: tuple[str, ...] = ()
    """Earlier findings that no longer show, or are no longer checked."""
    tasks: int = 0
    cached: int = 0
    """How many of the tasks were not run again."""


@dataclass(frozen=True)
class Result:
    subject: str
    verdict: str
    symptom: str | None = None
    nodes: tuple[Node, ...] = ()
    passes: tuple[str, ...] = ()
    reproducer: str | None = None
    version: str = ""
    message: str = ""
    warnings: tuple[str, ...] = ()
    tried: int = 0
    """How many sets of inputs were run."""
    resolution: float | None = None
    """The smallest relative defect that would have shown."""
    domain: str | None = None
    """The inputs for which a proof holds."""
    diff: tuple[str, ...] = ()
    """What a transform changed, that could not be proved harmless."""
    inputs: str | None = None
    """The inputs that show the defect, in words."""
    output: Difference | None = None
    first: Difference | None = None
    """The first value that was seen to be wrong."""
    workaround: str | None = None
    seed: int | None = None
    """Of the generated model in which a campaign found it."""
    link: str | None = None
    """The link of a chain that is to blame."""
    stays_without_passes: bool = False
    """The defect shows with every pass off, so it is the kernel's or the importer's."""
    smallest: str | None = None
    """The smallest model that shows the defect, as ONNX text. A long one is cut short."""
    written: str | None = None
    """The file that `apply` wrote. Its `passes` are those that it left out."""
    evidence: Evidence | None = field(default=None, repr=False)

    drift: Drift | None = None
    """Only where the second model was made less precise on purpose."""
    changes: tuple[Change, ...] = ()
    covered: str | None = None
    """What the trials covered: the sizes on each dynamic axis, and which values were judged."""
    step: int | None = None
    """The call of an episode that shows the defect. The first is 0."""
    state: str | None = None
    """Which outputs were taken to feed which inputs, in words."""
    model: str | None = None
    """Only where the report has several."""
    name: str | None = None
    """Of its check in assay.toml."""
    refused: bool = False
    """The model, its inputs or its options are bad, so nothing was judged."""
    original: str | None = None
    """What an export was held against: a `module`, an `estimator` or a `function`."""
    standing: Standing | None = None
    attachment: Attachment | None = field(default=None, repr=False)
    tried_on: tuple[str, ...] = ()
    """Of a pass: each kind of input that was judged, in words."""
    apart: tuple[Figures, ...] = ()
    """How far each output is from the first model's or the expected one, where they differ."""

    def __post_init__(self) -> None:
        if self.verdict not in VERDICTS:
            raise ValueError(f"{self.verdict!r} is not a verdict")

    @property
    def ok(self) -> bool:
        return self.verdict in ("proved", "same")

    @property
    def is_defect(self) -> bool:
        return self.verdict in ("differs", "failed")

    @property
    def is_only_drift(self) -> bool:
        """The model is less precise on purpose, and nothing else is wrong with it."""
        return bool(self.drift) and not self.first and self.symptom in (None, "value")


@dataclass(frozen=True)
class Coverage:
    """What a campaign has tried, over all its runs."""

    models: int = 0
    seconds: float = 0.0
    operators: dict[str, int] = field(default_factory=dict)
    """How many models held each."""
    passes: dict[str, dict[str, int]] = field(default_factory=dict)
    """By subject, how often each pass was seen to fire or was guilty. Not every tool tells."""
    verdicts: dict[str, dict[str, int]] = field(default_factory=dict)
    """By subject, how many models got each verdict, or were `avoided` as unsupported."""

    @property
    def passed_some(self) -> bool:
        """Without this, finding nothing says nothing about a subject."""
        return bool(self.verdicts) and all(
            {"same", "proved"} & {*x} for x in self.verdicts.values()
        )


@dataclass(frozen=True)
class Report:
    results: tuple[Result, ...]
    command: str = "check"
    models: tuple[str, ...] = ()
    seed: int = 0
    interrupted: bool = False
    """It was stopped, and lacks the results that were still to come."""
    coverage: Coverage | None = None
    """Only a campaign's report has it."""
    gate: Gate | None = None

    @property
    def failing(self) -> tuple[Result, ...]:
        """The results that are no pass, or in a gate, those that are new or worse."""
        if self.gate and self.gate.accepted:
            return ()
        return tuple(x for x in self.results if (x.standing.fails if x.standing else not x.ok))

    @property
    def ok(self) -> bool:
        whole = not self.interrupted and (self.coverage is None or self.coverage.passed_some)
        return whole and not self.failing

    @property
    def exit_code(self) -> int:
        failing = self.failing
        if any(x.is_defect or (x.standing and x.standing.is_figure) for x in failing):
            return 1
        return 2 if any(x.refused for x in failing) else 0 if self.ok else 3

    def to_json(self) -> str:
        return json.dumps({"format": FORMAT, **to_plain(self)}, indent=2, allow_nan=False) + "\n"

    def save(self, path: str | os.PathLike[str]) -> None:
        write_atomically(path, self.to_json().encode())

    @staticmethod
    def load(path: str | os.PathLike[str]) -> "Report":
        try:
            return _from_stored(json.loads(Path(path).read_bytes()))
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}.") from None
        except InputError as error:
            raise InputError(f"{path} {error}") from None
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path} is damaged, or is not a report: {error}") from None


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, with the results so far."""

    def __init__(self, report: Report) -> None:
        self.report = report


def _from_stored(stored: Any) -> Report:
    version = stored.get("format") if isinstance(stored, dict) else None
    if type(version) is not int or version < 1:
        raise ValueError('it has no "format" number.')
    if version > FORMAT:
        raise InputError(
            f"is in format {version}, and this release reads up to {FORMAT}. Upgrade onnx-assay."
        )
    return from_plain(Report, stored, "the report")

"""Assertions that a model keeps its meaning through a change."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Unpack, cast

from onnx_assay.checks import Report, Result
from onnx_assay.checks.results import result_of
from onnx_assay.checks.settings import Inputs, Settings
from onnx_assay.core.errors import OptionError
from onnx_assay.models import Model
from onnx_assay.subjects import SubjectFailure, SubjectUnsupported, TransformHandle
from onnx_assay.testing.cases import Case, Opsets, Written, cases_of, source_of
from onnx_assay.testing.graph_checks import GraphCheck, broken, outline, refuse_unusable
from onnx_assay.testing.outcomes import Allow, allowed, conclude, named
from onnx_assay.testing.pipelines import Pipeline, at_level, pipeline_of, shows_graph
from onnx_assay.trials import Examiner

__tracebackhide__ = __unittest = True


def assert_equivalent(
    before: Written,
    after: Written,
    inputs: Inputs = None,
    *,
    run: bool = True,
    allow: Allow = (),
    **settings: Unpack[Settings],
) -> Report:
    """Assert that two models mean the same. Without `run`, only a proof will do."""
    allow = allowed(allow)
    (case,) = cases_of(before, inputs, settings)
    result = case.compare(source_of(after), run=run)
    return conclude([replace(result, subject="the second model")], allow, case.seed)


def assert_transform(  # type: ignore[misc]  # Its own `steps` hides the setting of that name.
    model: Written,
    transform: Any,
    before: GraphCheck = None,
    after: GraphCheck = None,
    *,
    inputs: Inputs = None,
    level: int | None = None,
    steps: int = 1,
    baseline: str | None = None,
    disable: Iterable[str] = (),
    session_options: Mapping[str, Any] | None = None,
    opset: Opsets = None,
    allow: Allow = (),
    timeout: float = 600,
    **settings: Unpack[Settings],
) -> Report:
    """Assert that a transform keeps the model's meaning, and changes its graph as the test says.

    `transform` is a subject, or a list of subjects or of `(subject, level)`. Each level up to
    `level` is applied in turn, until it changes nothing or has run `steps` times. The last subject
    may be ONNX Runtime, with a `baseline` level and `session_options`: `after` then sees the graph
    that it runs. `disable` turns off passes of the last subject.
    """
    allow = allowed(allow)
    refuse_unusable(before, "before")
    refuse_unusable(after, "after")
    if steps < 1:
        raise OptionError(f"steps must be at least 1, and {steps} was given.")
    pipeline = pipeline_of(transform, level, baseline, disable, session_options, timeout)
    if after is not None and pipeline.runtime and not shows_graph(pipeline.runtime):
        raise OptionError(
            f"{pipeline.runtime.name} cannot show the graph that `after` is to check."
        )
    results: list[Result] = []
    notes, cause = [], None
    for case in cases_of(model, inputs, cast(Settings, settings), opset):
        run = _Run(case, case.model, broken(before, "the graph before", case.model, case.model))
        if not run.results and run.transform(pipeline, steps) and run.execute(pipeline):
            run.results += broken(after, "the graph after", run.model, case.model)
            notes += [f"{pipeline.spec} changed nothing{case.suffix}"] * (not run.changed)
        results += named(run.results, f"{{}}{case.suffix}") if case.suffix else run.results
        cause = cause or run.cause
    return conclude(results, allow, case.seed, notes=notes, cause=cause)


@dataclass
class _Run:
    """One model on its way through a pipeline. A method returns whether there is a graph after."""

    case: Case
    model: Model
    results: list[Result] = field(default_factory=list)
    changed: bool = False
    cause: BaseException | None = None
    """What a transform in this process raised, so that its traceback shows."""

    def transform(self, pipeline: Pipeline, steps: int) -> bool:
        # Each step is held against the original, so that small errors cannot add up unseen.
        examiner = Examiner(self.case.model, self.case.supply(), self.case.tolerance)
        numbered = steps > 1 or sum(map(len, pipeline.levels)) > 1
        for transforms in pipeline.levels:
            for _ in range(steps):
                start = self.model
                for transform in transforms:
                    result = self._step(examiner, transform)
                    title = f"step {len(self.results) + 1}, {{}}"
                    self.results += named([result], title) if numbered else [result]
                    if result.is_defect or result.verdict == "unsupported":
                        return False
                if outline(start) == outline(self.model):
                    break
                self.changed = True
        return True

    def _step(self, examiner: Examiner, transform: TransformHandle) -> Result:
        given = self.case.with_model(self.model)
        try:
            made = transform.apply(self.model)
        except SubjectUnsupported as refusal:
            return Result(transform.spec, "unsupported", message=refusal.message)
        except SubjectFailure as failure:
            self.cause = failure.__cause__
            result = Result(transform.spec, "failed", failure.symptom, message=failure.message)
        else:
            outcome = examiner.compare(made)
            result = result_of(outcome, transform.spec, transform.version, ())
            self.model = outcome.result or made
        if not result.is_defect:
            return result
        # Only a diagnosis applies it again, and one that keeps state may then do otherwise.
        (diagnosed,) = given.check([transform])
        return diagnosed if diagnosed.is_defect else result

    def execute(self, pipeline: Pipeline) -> bool:
        runtime, baseline = pipeline.runtime, pipeline.baseline
        if runtime is None:
            return True
        self.results += named(self.case.check([baseline]), "baseline {}") if baseline else []
        (result,) = self.case.with_model(self.model).check([runtime])
        self.results.append(result)
        if result.verdict in ("failed", "unsupported") or not shows_graph(runtime):
            return False
        try:
            start = (baseline or at_level(runtime, "none")).optimized(self.model)
            ran = runtime.optimized(self.model)
        except (SubjectFailure, SubjectUnsupported) as failure:
            message = f"it could not be saved, and was not checked: {failure.message}"
            self.results.append(Result("the graph after", "inconclusive", message=message))
            return False
        assert start is not None and ran is not None
        self.changed |= outline(start) != outline(ran)
        self.model = ran
        return True

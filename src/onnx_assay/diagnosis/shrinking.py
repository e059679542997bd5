"""Making a model smaller for as long as it shows the same defect."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any, TypeAlias

from onnx_assay.core.errors import AssayError
from onnx_assay.diagnosis import nesting, removing, resizing
from onnx_assay.diagnosis.defects import Bench, OutOfSteps, is_cured, is_same_defect, needs_inside
from onnx_assay.diagnosis.sites import Sites
from onnx_assay.diagnosis.specimens import NoCut, Specimen
from onnx_assay.evaluation import run_as_declared
from onnx_assay.inputs import Trial
from onnx_assay.models import Model, validate
from onnx_assay.models.cutting import needed_nodes
from onnx_assay.operators import plan_of
from onnx_assay.subjects import RuntimeHandle, SubjectFailure, SubjectUnsupported, resolve
from onnx_assay.trials import Outcome
from onnx_assay.trials.running import values_at_gaps

_SECONDS = 60

Allows: TypeAlias = Callable[[Model, Mapping[str, Any]], bool]


class Shrinker:
    """A candidate must be valid, fail in the same way, and be cured by the same passes."""

    def __init__(
        self, outcome: Outcome, trial: Trial, bench: Bench, allows: Allows | None = None
    ) -> None:
        assert outcome.model is not None
        self._allows = allows
        self.sites = Sites(outcome.model)
        self.specimen = self._whole = Specimen(self.sites.model, trial.inputs)
        self.outcome = self._original = outcome
        self.passes: tuple[str, ...] = ()
        self._bench = bench
        self._vetted = False
        self._suspects: set[str] = set()
        if outcome.first is not None:
            step = plan_of(outcome.model).producers.get(outcome.first.name)
            self._suspects = self.sites.holding([*outcome.nodes, *([step.node] if step else [])])

    @property
    def has_shrunk(self) -> bool:
        return self.specimen is not self._whole

    def locate(self) -> None:
        """The few large cuts, after which every step is quick."""
        with suppress(OutOfSteps):
            self._cut_out_gaps()
            start = self.specimen
            removing.close_in(self, self._suspects)
            if self.specimen is start and self._original.first is not None:
                removing.keep_output(self, self._original.first.name)
            removing.halve(self)

    def _cut_out_gaps(self) -> None:
        """No right value is known behind a node with no rule, so its results become inputs."""
        link, model, inputs = self._bench.link, self.specimen.model, self.specimen.inputs
        if self._original.first is None or not isinstance(link, RuntimeHandle):
            return
        plan = plan_of(model)
        if shown := values_at_gaps(model, plan, link, inputs):
            gaps = (step for step in plan.steps if any(x.gap for x in step.with_inner()))
            taken = {name for step in gaps for name in step.outputs if name}
            whole = Specimen(model, inputs, dict(shown))
            self.take(lambda: whole.only(x for x in whole.nodes if taken.isdisjoint(x.output)))

    def cut(self) -> bool:
        """Take out nodes. Says whether that ended because no other can go."""
        try:
            resizing.pin_inputs(self)
            before = None
            while before is not self.specimen:
                before = self.specimen
                removing.halve(self)
                removing.drop_outputs(self)
                removing.drop_nodes(self)
                nesting.inline_calls(self)
                nesting.enter_subgraphs(self)
                if before is self.specimen:
                    nesting.bypass_nodes(self)
                if before is self.specimen:
                    self._follow_shape()
        except OutOfSteps:
            return False
        return True

    def _follow_shape(self) -> None:
        """A wrong value may follow from a wrong shape or type, which shows only on an output."""
        specimen, original = self.specimen, self._original
        if original.symptom != "value" or len(specimen.nodes) < 2:
            return
        outputs = [value.name for value in specimen.graph.output]
        inner = [name for node in specimen.nodes for name in node.output if name not in outputs]
        with suppress(NoCut, AssayError):
            opened = specimen.only(specimen.nodes, [*filter(None, inner), *outputs])
            found = self._bench.run(opened.model, opened.trial)
            if found.first and found.symptom != "value" and found.first.name in inner:
                self._original = found
                removing.keep_output(self, found.first.name)
        if self.specimen is specimen:
            self._original = original

    def polish(self) -> bool:
        """Make tensors small and plain. Says whether each Constant node that is left is needed."""
        stored = False
        with suppress(OutOfSteps):
            resizing.pin_inputs(self)
            removing.drop_clutter(self)
            resizing.store_constants(self)
            stored = True
            self._vetted = self._bench.link.name != "ort" and _is_accepted(self.specimen)
            resizing.shorten_axes(self)
            resizing.round_numbers(self)
            resizing.pin_outputs(self)
        return stored

    def take(self, make: Callable[[], Specimen | None]) -> bool:
        try:
            candidate = make()
        except (NoCut, AssayError):
            return False
        if candidate is None or not self._holds_suspect(candidate, None):
            return False
        if not self._is_valid(candidate):
            self._bench.spend(candidate.model)
            return False
        self._bench.progress(f"shrinking, at {len(self.specimen.nodes)} nodes")
        model, trial = candidate.model, candidate.trial
        found = self._bench.run(model, trial)
        inside = not found.is_defect and needs_inside(self.outcome)
        if inside:
            found = self._bench.run(model, trial, inside=True)
        if not is_same_defect(self._original, found):
            return False
        if found.first is not None:
            hidden = found.output is None and self.outcome.output is not None
            if hidden or not self._holds_suspect(candidate, (found.output or found.first).name):
                return False
        if self.passes and not is_cured(self._bench.run(model, trial, self.passes, inside=inside)):
            return False
        if self._vetted and not _is_accepted(candidate):
            return False
        self.specimen, self.outcome = candidate, found
        return True

    def _holds_suspect(self, candidate: Specimen, wrong: str | None) -> bool:
        """A wrong value that no suspect bears on is another defect."""
        nodes = list(candidate.graph.node)
        nodes = (wrong and needed_nodes(nodes, [wrong])) or nodes
        return not self._suspects or any(self.sites.root(node) in self._suspects for node in nodes)

    def _is_valid(self, candidate: Specimen) -> bool:
        """The oracle has the last word when the subject is tried. This is what it does not see."""
        if self._whole.fits and not candidate.fits:
            return False
        try:
            if validate(candidate.model) is not candidate.model:
                return False
            if self._original.first is None:  # A transform's result is judged before any input.
                run_as_declared(plan_of(candidate.model), candidate.inputs)
            if self._allows and not self._allows(candidate.model, candidate.inputs):
                return False
        except AssayError:
            return False
        return candidate.types is not None or not self._infers

    @cached_property
    def _infers(self) -> bool:
        return self._whole.types is not None


def _is_accepted(specimen: Specimen) -> bool:
    """Tiny sizes reach corners that the standard hardly covers. ONNX Runtime refuses those."""
    try:
        runtime = resolve("ort:none", timeout=_SECONDS)
        assert isinstance(runtime, RuntimeHandle)
        runtime.run(specimen.model, specimen.inputs)
    except (AssayError, SubjectFailure, SubjectUnsupported):
        return False
    return True

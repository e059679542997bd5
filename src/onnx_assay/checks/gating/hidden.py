"""Looking behind a defect. A check stops at the first, so a known one would hide every new one."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any, cast

from onnx import GraphProto, NodeProto

from onnx_assay import models
from onnx_assay.checks.checking import check
from onnx_assay.checks.gating.cache import links_of
from onnx_assay.checks.report import EXPECTED, THE_MODEL, Node, Report, Result
from onnx_assay.checks.samples import samples_of
from onnx_assay.checks.settings import Settings, supply_of
from onnx_assay.core.errors import AssayError
from onnx_assay.diagnosis.specimens import NoCut, Specimen
from onnx_assay.models import all_nodes, node_label
from onnx_assay.subjects.recorded import Recording

_MOST_LOOKS = 6
_MOST_TRIALS = 16
# The other options name inputs or outputs, or set limits on them, and a cut changes both.
_FOR_A_CUT = ("timeout", "rtol", "atol", "precision", "seed", "progress")


def check_behind_defects(model: str, **options: Any) -> Report:
    report = check(model, **options)
    results = (x for first in report.results for x in (first, *_behind(first, model, options)))
    return replace(report, results=tuple(results))


def _behind(first: Result, source: models.Source, options: dict[str, Any]) -> Iterator[Result]:
    """Each defect in turn loses the passes that cure it or, if none does, its nodes."""
    if first.subject in (EXPECTED, THE_MODEL) or not first.is_defect or first.is_only_drift:
        return
    links, last, done, seen = links_of(first.subject), first, list[str](), [_sign(first)]
    if any(isinstance(link, Recording) for link in links):
        return  # It holds the outputs of one model.
    for _ in range(_MOST_LOOKS):
        if last.passes:
            links = tuple(
                x.without(last.passes) if last.link in (None, x.spec) else x for x in links
            )
            done += (f"{name} is off" for name in last.passes)
        else:
            # Layers repeat, so a defect that came back is cut out of all of them at once.
            everywhere = seen.count(_sign(last)) > 1
            if not (cuts := _cut(source, last.nodes, options, everywhere)):
                return
            source = cuts[0].model
            options = {key: options[key] for key in _FOR_A_CUT if key in options}
            options["inputs"] = [cut.inputs for cut in cuts]
            done += (f"{node.op_type} is cut out" for node in last.nodes)
        options = options | {"on": [links], "expected": None}
        last = check(source, **options).results[0]
        if not last.is_defect:
            return
        if _sign(last) not in seen:
            warnings = (f"it shows once {' and '.join(dict.fromkeys(done))}", *last.warnings)
            yield replace(last, subject=first.subject, warnings=warnings)
        seen.append(_sign(last))


def _sign(result: Result) -> object:
    return result.symptom, {*result.passes}, {node.op_type for node in result.nodes}


def _cut(
    source: models.Source, guilty: Sequence[Node], options: Mapping[str, Any], everywhere: bool
) -> list[Specimen]:
    """The model without these nodes, on each trial. What they should have given is an input."""
    model, cuts = models.load(source), list[Specimen]()
    given = samples_of(options.get("inputs"), model)
    with suppress(AssayError, NoCut):
        for trial in islice(supply_of(model, given, cast(Settings, options)), _MOST_TRIALS):
            whole = Specimen(model, trial.inputs)
            rest = [x for x in whole.nodes if not any(_holds(x, n, everywhere) for n in guilty)]
            if len(rest) == len(whole.nodes):
                break
            cuts.append(whole.only(rest))
    # A size that depends on the data may be another in a later trial.
    return [x for x in cuts if x.graph.input == cuts[0].graph.input]


def _holds(node: NodeProto, guilty: Node, everywhere: bool) -> bool:
    """Whether a node of the main graph is the guilty one, or has it inside."""
    if everywhere and guilty.op_type in {x.op_type for x in all_nodes(GraphProto(node=[node]))}:
        return True
    if guilty.within:
        return guilty.within[0] == node_label(node)
    return guilty.outputs == tuple(node.output)

"""Looking behind a defect. A check stops at the first, so a known one would hide every new one."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any, cast

from onnx import NodeProto

from onnx_assay import models
from onnx_assay.checks.checking import check
from onnx_assay.checks.gating.cache import links_of
from onnx_assay.checks.report import EXPECTED, MAY_HIDE, THE_MODEL, Node, Report, Result
from onnx_assay.checks.samples import samples_of
from onnx_assay.checks.settings import Settings, supply_of
from onnx_assay.core.errors import AssayError, ModelError
from onnx_assay.diagnosis.specimens import NoCut, Specimen
from onnx_assay.models import node_label
from onnx_assay.subjects.recorded import Recording

_MOST_LOOKS = 6
_MOST_TRIALS = 16
# The other options name inputs or outputs, or set limits on them, and a cut changes both.
_FOR_A_CUT = ("timeout", "rtol", "atol", "precision", "seed", "progress")


def check_behind_defects(model: str, **options: Any) -> Report:
    report, results = check(model, **options), list[Result]()
    for first in report.results:
        limits = list[str]()
        others = [*_behind(first, model, options, limits.append)]
        warnings = (*first.warnings, *(MAY_HIDE + text for text in limits[:1]))
        results += [replace(first, warnings=warnings), *others]
    return replace(report, results=tuple(results))


def _behind(
    first: Result, source: models.Source, options: dict[str, Any], limited: Callable[[str], None]
) -> Iterator[Result]:
    """Each defect in turn loses the passes that cure it or, if none does, its nodes.

    `limited` is told why a part of the model was not seen.
    """
    if first.subject in (EXPECTED, THE_MODEL) or not first.is_defect or first.is_only_drift:
        return
    links, last, done, seen = links_of(first.subject), first, list[str](), [_sign(first)]
    were_cut = list[object]()
    if any(isinstance(link, Recording) for link in links):
        return limited("a recording holds the outputs of only one model")
    for _ in range(_MOST_LOOKS):
        holders = [x.within[0] for x in last.nodes if x.within]
        if last.passes:
            links = tuple(
                x.without(last.passes) if last.link in (None, x.spec) else x for x in links
            )
            done += (f"{name} is off" for name in last.passes)
        elif (model := models.load(source)).proto.functions and holders:
            try:
                source = models.standalone(model)
            except ModelError:
                return limited("the functions could not be inlined")
            done.append("the functions are inlined")
        else:
            # Layers repeat, so a defect that came back is cut out of all of them at once.
            everywhere = _sign(last) in were_cut
            were_cut.append(_sign(last))
            nodes = Specimen(model, {}).nodes
            rest = [x for x in nodes if not any(_holds(x, n, everywhere) for n in last.nodes)]
            if holders:
                limited(f"all of {holders[0]} had to be cut out")
            if not rest:
                return
            if len(rest) == len(nodes) or not (cuts := _cut(model, rest, options)):
                return limited("no nodes could be cut out")
            source = cuts[0].model
            options = {key: options[key] for key in _FOR_A_CUT if key in options}
            options["inputs"] = [cut.inputs for cut in cuts]
            done += (f"{node.op_type} is cut out" for node in last.nodes)
        options = options | {"on": [links], "expected": None}
        last, once = check(source, **options).results[0], " and ".join(dict.fromkeys(done))
        if last.ok:
            return
        if not last.is_defect:
            return limited(f"the model is {last.verdict} once {once}")
        if _sign(last) not in seen:
            warnings = (f"it shows once {once}", *last.warnings)
            yield replace(last, subject=first.subject, warnings=warnings)
            seen.append(_sign(last))
    limited(f"the gate looks again only {_MOST_LOOKS} times")


def _sign(result: Result) -> object:
    return result.symptom, {*result.passes}, {node.op_type for node in result.nodes}


def _cut(
    model: models.Model, rest: Sequence[NodeProto], options: Mapping[str, Any]
) -> list[Specimen]:
    """Only these nodes, on each trial. What the others should have given is an input."""
    given, cuts = samples_of(options.get("inputs"), model), list[Specimen]()
    with suppress(AssayError, NoCut):
        for trial in islice(supply_of(model, given, cast(Settings, options)), _MOST_TRIALS):
            cuts.append(Specimen(model, trial.inputs).only(rest))
    # A size that depends on the data may be another in a later trial.
    return [x for x in cuts if x.graph.input == cuts[0].graph.input]


def _holds(node: NodeProto, guilty: Node, everywhere: bool) -> bool:
    """Whether a node of the main graph is the guilty one, or has it inside."""
    if guilty.within:
        return guilty.within[0] == node_label(node)
    return guilty.outputs == tuple(node.output) or (everywhere and guilty.op_type == node.op_type)

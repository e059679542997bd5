"""Ways to take nodes, outputs and clutter out of the main graph."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Protocol

from onnx import NodeProto

from onnx_assay.diagnosis.sites import Sites
from onnx_assay.diagnosis.specimens import Specimen
from onnx_assay.models import all_graphs, all_nodes
from onnx_assay.models.cutting import assemble, needed_nodes, reads_of
from onnx_assay.models.graphs import bodies, normal_domain

_RADII = (0, 1, 2, 4, 8, 16)
_FEWEST_TO_HALVE = 8


class Search(Protocol):
    specimen: Specimen
    """The smallest so far."""
    sites: Sites

    def take(self, make: Callable[[], Specimen | None]) -> bool:
        """Go on from this candidate if it is valid and shows the same defect."""


def _keep(search: Search, nodes: list[NodeProto]) -> bool:
    specimen = search.specimen
    if not 0 < len(nodes) < len(specimen.nodes):
        return False
    if not specimen.is_static and len(specimen.nodes) > _FEWEST_TO_HALVE:  # noqa: SIM102
        # A tool may know more of the sizes in the whole model than ONNX's inference does.
        if search.take(partial(specimen.only, nodes, static=True)):
            return True
    return search.take(partial(specimen.only, nodes))


def close_in(search: Search, suspects: Collection[str]) -> None:
    """Keep the suspects, with ever more of their neighbours until the defect shows."""
    nodes = search.specimen.nodes
    names = [({*reads_of(node)}, {*node.output} - {""}) for node in nodes]
    near = {index for index, node in enumerate(nodes) if search.sites.root(node) in suspects}
    tried = 0
    for radius in range(_RADII[-1] + 1):
        if radius in _RADII and len(near) > tried:
            tried = len(near)
            if _keep(search, [nodes[index] for index in sorted(near)]):
                return
        read = {name for index in near for name in names[index][0]}
        written = {name for index in near for name in names[index][1]}
        near |= {i for i, (r, w) in enumerate(names) if r & written or w & read}
        if 2 * len(near) > len(nodes):
            return


def halve(search: Search) -> None:
    """Most defects lie in one stretch of the graph, so the first, last or middle half holds it."""
    while (count := len(nodes := search.specimen.nodes)) > _FEWEST_TO_HALVE:
        half = (count + 1) // 2
        if not any(_keep(search, nodes[start:][:half]) for start in (0, count - half, half // 2)):
            return


def drop_nodes(search: Search) -> None:
    """In runs that get shorter, down to one node."""
    length = max(len(search.specimen.nodes) // 4, 1)
    while length:
        end = len(search.specimen.nodes)
        while end > 0:
            nodes, start = search.specimen.nodes, max(end - length, 0)
            _keep(search, [*nodes[:start], *nodes[end:]])
            end = start
        length = min(length // 2, max(len(search.specimen.nodes) // 4, 1))


def keep_output(search: Search, name: str) -> None:
    """Only one value, and the nodes that it follows from."""
    specimen = search.specimen
    nodes = needed_nodes(specimen.nodes, [name])
    if nodes and (len(nodes), [name]) != (len(specimen.nodes), _outputs(specimen)):
        search.take(partial(specimen.only, nodes, [name]))


def drop_outputs(search: Search) -> None:
    for name in _outputs(search.specimen):
        specimen = search.specimen
        if rest := [value for value in specimen.graph.output if value.name != name]:
            nodes = needed_nodes(specimen.graph.node, (value.name for value in rest))
            search.take(partial(specimen.changed, assemble(specimen.model, nodes, rest)))


def _outputs(specimen: Specimen) -> list[str]:
    return [value.name for value in specimen.graph.output]


def drop_clutter(search: Search) -> None:
    """What nothing uses, declared inner types, and notes such as an exporter's stack traces."""
    for make in (_without_idle, _without_inner_types, _without_notes):
        specimen = search.specimen
        candidate = make(specimen)
        if candidate.model.proto.ByteSize() < specimen.model.proto.ByteSize():
            search.take(partial(candidate.changed, candidate.model))


def _without_idle(specimen: Specimen) -> Specimen:
    nodes = needed_nodes(specimen.graph.node, _outputs(specimen))
    model = assemble(specimen.model, nodes, specimen.graph.output, keep_idle=False)
    return specimen.changed(model)


def _without_inner_types(specimen: Specimen) -> Specimen:
    proto = specimen.copy()
    for graph in all_graphs(proto.graph):
        graph.ClearField("value_info")
    return specimen.changed(proto)


def _without_notes(specimen: Specimen) -> Specimen:
    proto, used = specimen.copy(), {""}
    for node in (node for body in bodies(proto) for node in all_nodes(body)):
        node.ClearField("metadata_props")
        used.add(normal_domain(node.domain))
    for index, entry in reversed(list(enumerate(proto.opset_import))):
        if normal_domain(entry.domain) not in used:
            del proto.opset_import[index]
    return specimen.changed(proto)

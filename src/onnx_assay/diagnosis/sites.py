"""From the nodes of a shrunk model back to the user's.

While a model shrinks, each node's doc string is its number in a table of sites.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from onnx import ModelProto, NodeProto

from onnx_assay.models import Model, all_nodes, node_label, origin, subgraphs
from onnx_assay.models.graphs import Body, bodies, callee, function_key


@dataclass(frozen=True)
class Site:
    """A node as the user wrote it."""

    name: str
    op_type: str
    outputs: tuple[str, ...]
    inputs: tuple[str, ...]
    within: tuple[str, ...] = ()
    """The calls and the nodes with subgraphs that it lies in, outermost first."""

    @staticmethod
    def of(node: NodeProto, within: tuple[str, ...] = ()) -> "Site":
        return Site(node.name, node.op_type, tuple(node.output), tuple(node.input), within)

    @property
    def path(self) -> tuple[str, ...]:
        """What `within` is for the nodes inside it."""
        node = NodeProto(name=self.name, op_type=self.op_type, output=self.outputs)
        return (*self.within, node_label(node))


class Sites:
    def __init__(self, model: Model) -> None:
        self._sites: list[Site] = []
        self._roots: list[str] = []
        proto = ModelProto()
        proto.CopyFrom(model.proto)
        for body in bodies(proto):
            self._number(body, (), None)
        self.model = model.with_proto(proto)

    def _number(self, body: Body, within: tuple[str, ...], root: str | None) -> None:
        for node in body.node:
            site = Site.of(node, within)
            self._add(node, site, root)
            for inner in subgraphs(node):
                self._number(inner, site.path, root or node.doc_string)

    def _add(self, node: NodeProto, site: Site, root: str | None) -> None:
        node.doc_string = str(len(self._sites))
        self._sites.append(site)
        self._roots.append(root or node.doc_string)

    def root(self, node: NodeProto) -> str:
        """The number of the main graph's node that this one is, or came out of."""
        return self._roots[int(node.doc_string)] if node.doc_string else ""

    def inlined(self, node: NodeProto, call: NodeProto) -> None:
        """Give a number of its own to a copy of a function's node."""
        if node.doc_string and call.doc_string:
            site, outer = self._sites[int(node.doc_string)], self._sites[int(call.doc_string)]
            self._add(node, replace(site, within=(*outer.path, *site.within)), self.root(call))
        else:
            node.doc_string = ""

    def left_in(self, model: Model, *, constants: bool) -> tuple[Site, ...]:
        """Without nodes that compute nothing. With `constants`, the main graph's are needed."""
        functions = {function_key(function): function for function in model.proto.functions}

        def within(body: Body, calls: tuple[str, ...]) -> Iterator[Site]:
            for node in all_nodes(body):
                if node.doc_string:
                    site = self._sites[int(node.doc_string)]
                    site = replace(site, within=(*calls, *site.within))
                    yield site
                    if callee(node) in functions:
                        yield from within(functions[callee(node)], site.path)

        sites = tuple(within(model.proto.graph, ()))
        needed = {tuple(node.output) for node in model.proto.graph.node} if constants else set()
        return tuple(site for site in sites if _computes(site) or site.outputs in needed) or sites

    def holding(self, nodes: Iterable[NodeProto]) -> set[str]:
        """The numbers of the main graph's nodes that are, hold or call these of the inlined one."""
        keys = {_key((origin(node) or (node,))[0]) for node in nodes}
        return {self.root(node) for node in all_nodes(self.model.proto.graph) if _key(node) in keys}


def _computes(site: Site) -> bool:
    """A subgraph needs an Identity to hand a value on."""
    return site.op_type != "Constant" and not (site.within and site.op_type == "Identity")


def _key(node: NodeProto) -> tuple[str, ...]:
    return node.op_type, *node.output


def unnumbered(model: Model) -> Model:
    proto = ModelProto()
    proto.CopyFrom(model.proto)
    for body in bodies(proto):
        for node in all_nodes(body):
            node.ClearField("doc_string")
            if not node.name:
                node.ClearField("name")
    return model.with_proto(proto)

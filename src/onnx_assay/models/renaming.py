"""Giving a model's inputs and outputs the names that another model has for them."""

import copy
from collections.abc import Mapping

from onnx_assay.core.errors import OptionError
from onnx_assay.models.graphs import all_graphs
from onnx_assay.models.model import Model


def renamed_like(model: Model, other: Model, names: Mapping[str, str]) -> Model:
    """`names` leads from a name in `other` to the name of the same value in `model`."""
    if not isinstance(names, Mapping):
        raise OptionError(f"map must be a dict from name to name, and {names!r} was given.")
    for which, some in ((other, names.keys()), (model, names.values())):
        known = [value.name for value in (*which.proto.graph.input, *which.proto.graph.output)]
        for name in (name for name in some if name not in known):
            listed = ", ".join(map(repr, known[:8])) + ", …" * (len(known) > 8)
            raise OptionError(
                f"--map: {which.label} has no input or output {name!r}. It has {listed}."
            )
    changes = {old: new for new, old in names.items()}
    if len(changes) < len(names):
        raise OptionError("--map: two names lead to the same one.")
    inputs, outputs = (
        [{x.name for x in getattr(m.proto.graph, side)} for m in (other, model)]
        for side in ("input", "output")
    )
    for new, old in names.items():
        if not any(new in ours and old in theirs for ours, theirs in (inputs, outputs)):
            raise OptionError(f"--map: of {new!r} and {old!r}, one is an input and one an output.")
        if new not in changes and new in inputs[1] | outputs[1]:
            raise OptionError(
                f"--map: {model.label} has a {new!r} too, besides {old!r}. Pair that one as well."
            )
    proto = copy.deepcopy(model.proto)
    graphs = list(all_graphs(proto.graph))
    taken = {
        name for graph in graphs for node in graph.node for name in (*node.input, *node.output)
    }
    for wanted in names.keys() - changes.keys():  # Another value may have that name already.
        changes[wanted] = next(
            x for n in range(1, len(taken) + 2) if (x := wanted + "_" * n) not in taken
        )
    for graph in graphs:
        sparse = (tensor.values for tensor in graph.sparse_initializer)
        for value in (*graph.input, *graph.output, *graph.value_info, *graph.initializer, *sparse):
            value.name = changes.get(value.name, value.name)  # type: ignore[attr-defined]
        for node in graph.node:
            node.input[:] = [changes.get(name, name) for name in node.input]
            node.output[:] = [changes.get(name, name) for name in node.output]
    return model.with_proto(proto)

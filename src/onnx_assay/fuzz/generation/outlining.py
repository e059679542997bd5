"""Moving a run of a model's nodes into a local function."""

from onnx import AttributeProto, FunctionProto, ModelProto, NodeProto, helper

from onnx_assay.fuzz.generation.draft import Draft
from onnx_assay.models import all_nodes, subgraphs

_DOMAIN = "local"


def outline(draft: Draft, model: ModelProto) -> bool:
    """False if the run that was drawn cannot be moved."""
    graph = model.graph
    start = draft.between(0, len(graph.node) - 1)
    end = min(start + draft.between(1, 5), len(graph.node))
    function = FunctionProto(domain=_DOMAIN, name="Part", opset_import=model.opset_import)
    function.node.extend(graph.node[start:end])
    written = [name for node in function.node for name in node.output if name]
    later = FunctionProto(node=graph.node[end:])
    needed = {name for node in all_nodes(later) for name in node.input}
    needed.update(output.name for output in graph.output)
    read = dict.fromkeys(name for node in function.node for name in node.input if name)
    function.input.extend(name for name in read if name not in written)
    function.output.extend(name for name in written if name in needed)
    if not function.output or any(map(subgraphs, function.node)):
        return False
    call = helper.make_node(function.name, function.input, function.output, domain=_DOMAIN)
    for node in function.node:
        for attribute in node.attribute:
            if draft.chance(0.5):
                _pass_in(draft, attribute, function, call)
    del graph.node[start:end]
    graph.node.insert(start, call)
    kept = [
        value for value in graph.value_info if value.name in needed or value.name not in written
    ]
    del graph.value_info[:]
    graph.value_info.extend(kept)
    model.functions.append(function)
    model.opset_import.add(domain=_DOMAIN, version=1)
    return True


def _pass_in(
    draft: Draft, attribute: AttributeProto, function: FunctionProto, call: NodeProto
) -> None:
    """Make an attribute a reference, whose value is given by the call or is a default."""
    value = AttributeProto()
    value.CopyFrom(attribute)
    value.name = draft.fresh("a")
    attribute.CopyFrom(
        AttributeProto(name=attribute.name, type=value.type, ref_attr_name=value.name)
    )
    if draft.chance(0.3):
        function.attribute_proto.append(value)
    else:
        function.attribute.append(value.name)
        call.attribute.append(value)

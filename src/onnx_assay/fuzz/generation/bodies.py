"""The standard's function bodies as patterns: what an expanded operator looks like to a tool."""

from collections.abc import Iterable
from functools import cache
from typing import Any

from onnx import FunctionProto, NodeProto

from onnx_assay.fuzz.generation.draft import Draft
from onnx_assay.fuzz.generation.growing import apply
from onnx_assay.fuzz.generation.signatures import operators_of, signature
from onnx_assay.fuzz.generation.vetting import Rejected, type_of
from onnx_assay.models import instantiate, subgraphs

_LONGEST = 40


def _body_opset(schema: Any, opset: int) -> int | None:
    written = (*schema.function_opset_versions, *schema.context_dependent_function_opset_versions)
    return max((version for version in written if version <= opset), default=None)


@cache
def operators_with_bodies(opset: int) -> tuple[str, ...]:
    found = filter(None, (signature(name, opset) for name in operators_of(opset)))
    return tuple(item.schema.name for item in found if _body_opset(item.schema, opset))


def add_function_body(draft: Draft) -> None:
    operator = draft.pick(*operators_with_bodies(draft.opset))
    apply(draft, operator)
    call = draft.nodes.pop()
    found = signature(operator, draft.opset)
    assert found is not None
    schema: Any = found.schema
    version = _body_opset(schema, draft.opset)
    if version in schema.function_opset_versions:
        body = schema.get_function_with_opset_version(version)
    else:
        types = [
            type_of(draft.values[name]).SerializeToString() if name else b"" for name in call.input
        ]
        body = schema.get_context_dependent_function_with_opset_version(
            version, call.SerializeToString(), types
        )
    function = FunctionProto.FromString(body)
    if not 0 < len(function.node) <= _LONGEST or any(map(subgraphs, function.node)):
        raise Rejected("its body is missing, long or nested")
    defaults = [
        item.default_value for item in schema.attributes.values() if item.default_value.type
    ]
    _replay(draft, instantiate(function, call, lambda _: draft.fresh("t"), defaults=defaults))


def _replay(draft: Draft, nodes: Iterable[NodeProto]) -> None:
    for node in nodes:
        node.ClearField("metadata_props")
        draft.add(node)
        if node.op_type == "Constant":
            draft.constants.add(draft.nodes.pop().output[0])

"""ONNX's node cases, restated in the other versions of their operators."""

from collections import defaultdict
from functools import cache

import onnx
from onnx import helper

from onnx_assay import AssayError, models
from tests.operators.support import node_cases


def all_versions():
    """(domain, operator, version) for everything that the installed onnx defines."""
    schemas = onnx.defs.get_all_schemas_with_history()
    return sorted((schema.domain, schema.name, schema.since_version) for schema in schemas)


def version_of(node, model):
    opset = {item.domain: item.version for item in model.opset_import}[node.domain]
    schema = onnx.defs.get_schema(node.op_type, opset, node.domain)
    return node.domain, node.op_type, schema.since_version


@cache
def cases_by_version():
    found = defaultdict(list)
    for case in node_cases().values():
        if len(case.model.graph.node) == 1 and "_expanded" not in case.name:
            found[version_of(case.model.graph.node[0], case.model)].append(case)
    return dict(found)


def _restated(case, opset):
    """The case's model and feeds in another opset. Inputs become attributes of the same name."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    graph, node = model.graph, model.graph.node[0]
    feeds = dict(zip((value.name for value in graph.input), case.data_sets[0][0], strict=True))
    source = onnx.defs.get_schema(node.op_type, version_of(node, model)[2], node.domain)
    target = onnx.defs.get_schema(node.op_type, opset, node.domain)
    for index in reversed(range(len(target.inputs), min(len(node.input), len(source.inputs)))):
        formal = source.inputs[index].name
        if formal not in target.attributes:
            break
        if (given := feeds.pop(node.input.pop(), None)) is not None:
            kind = int(target.attributes[formal].type)
            value = float(given) if kind == onnx.AttributeProto.FLOAT else given.tolist()
            node.attribute.append(helper.make_attribute(formal, value, attr_type=kind))
    for name in {"broadcast", "is_test"} & target.attributes.keys():  # Later, these always hold.
        node.attribute.append(helper.make_attribute(name, 1))
    if node.op_type == "GridSample" and opset < 20:
        for attribute in node.attribute:
            attribute.s = (
                b"bi" + attribute.s if attribute.s in (b"linear", b"cubic") else attribute.s
            )
    for value in [value for value in graph.input if value.name not in feeds]:
        graph.input.remove(value)
    for item in model.opset_import:
        item.version = opset if item.domain == node.domain else item.version
    model.ir_version = 10
    return model, feeds


def restatements(domain, name, version):
    """Each case of the operator that is also a valid node in this version."""
    later = [v for d, n, v in all_versions() if (d, n) == (domain, name) and v > version]
    # ONNX Runtime starts at opset 7, where many older versions are still in force.
    opset = version if domain else max(version, min([8, *later]) - 1)
    for (_, other, _), cases in cases_by_version().items():
        for case in cases if other == name else ():
            model, feeds = _restated(case, opset)
            try:
                models.load(model)
            except AssayError:
                continue
            yield case, model, feeds

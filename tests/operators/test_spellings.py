"""An input named "" and an attribute at its default mean what leaving them out means."""

import onnx
import pytest
from onnx import AttributeProto, helper
from onnxruntime.capi._pybind_state import get_all_operator_schema

from onnx_assay.models import Model
from onnx_assay.operators.plan import plan_node
from onnx_assay.operators.registry import RULES, find_rule
from tests.operators.mutants import seeds
from tests.operators.support import ORT, assert_close, model_of, on_rules
from tests.operators.versions import all_versions

RUNTIME_SCHEMAS = {x.name: x for x in get_all_operator_schema() if x.domain == ORT}


def schema_of(domain, name, opset):
    return RUNTIME_SCHEMAS[name] if domain == ORT else onnx.defs.get_schema(name, opset, domain)


def default_of(attribute):
    if hasattr(attribute, "default_value"):
        return attribute.default_value
    return AttributeProto.FromString(attribute._default_value)


def spelled_out(node, opset):
    """With every default of its schema, and with "" for every optional input that it lacks."""
    schema, node = (
        schema_of(node.domain, node.op_type, opset),
        onnx.NodeProto.FromString(node.SerializeToString()),
    )
    given = {attribute.name for attribute in node.attribute}
    for name, attribute in schema.attributes.items():
        if name not in given and default_of(attribute).type:
            node.attribute.append(default_of(attribute))
            node.attribute[-1].name = name
    node.input.extend("" for x in schema.inputs[len(node.input) :] if "Optional" in str(x.option))
    return node


def meaning(node, opset):
    step = plan_node(node, Model(model_of([], [], [], {node.domain: opset})))
    assert step.rule is not None, step.gap
    return step.inputs, step.attributes


def test_every_version_of_the_standard_s_operators_has_one_step_for_both_spellings():
    versions = [key for key in all_versions() if find_rule(*key)]
    assert len(versions) > 600
    for domain, name, version in versions:
        count = schema_of(domain, name, version).min_input
        node = helper.make_node(name, [f"x{i}" for i in range(count)], ["y"], domain=domain)
        assert meaning(spelled_out(node, version), version) == meaning(node, version), name


@pytest.mark.parametrize("name", sorted(name for domain, name in RULES if domain == ORT))
def test_every_operator_of_onnx_runtime_has_one_step_for_both_spellings(name):
    schema = RUNTIME_SCHEMAS[name]
    inputs = [f"x{index}" for index in range(schema.min_input)]
    node = helper.make_node(name, inputs, ["y"], domain=ORT)
    for key, attribute in schema.attributes.items():
        if attribute.required:
            node.attribute.append(AttributeProto(name=key, type=int(attribute.type), ints=[1]))
    assert meaning(spelled_out(node, 1), 1) == meaning(node, 1)


def test_both_spellings_give_the_same_values():
    for name, samples in seeds().items():
        model, feeds = min(samples, key=lambda sample: sample[0].ByteSize())
        other = onnx.ModelProto.FromString(model.SerializeToString())
        node = other.graph.node[0]
        opset = next(x.version for x in model.opset_import if x.domain == node.domain)
        if (rule := find_rule(node.domain, node.op_type, opset)) and not rule.random:
            node.CopyFrom(spelled_out(node, opset))
            try:
                assert_close(on_rules(other, feeds), on_rules(model, feeds), 0, 0)
            except Exception as error:
                raise AssertionError(name) from error

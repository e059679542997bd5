"""What a rule declares of its operands can be read from a step."""

from typing import Annotated

import pytest
from onnx import helper

from onnx_assay.core.tensor import Tensor
from onnx_assay.models import Model
from onnx_assay.operators.meanings import PLAIN, Index, Meaning, Role, bare, meaning_of
from onnx_assay.operators.plan import plan_node
from onnx_assay.operators.registry import RULES
from tests.operators.support import model_of


def step(op, *inputs, opset=18, **attributes):
    node = helper.make_node(op, inputs, ["y"], **attributes)
    return plan_node(node, Model(model_of([], [], [], {"": opset})))


def test_annotations_add_up_and_may_be_optional():
    annotation = Annotated[Index, Meaning(ranks=(1,))] | None
    assert meaning_of(annotation) == Meaning(Role.INDEX, ranks=(1,))
    assert bare(annotation) == Tensor | None and meaning_of(Tensor | None) == PLAIN


def test_each_of_any_number_of_inputs_has_the_meaning():
    operands = step("Concat", "a", "b", "c", axis=0).operands()
    assert [name for name, meaning in operands if meaning.passed_on] == ["a", "b", "c"]


def test_a_node_that_its_rule_cannot_run_keeps_its_meanings():
    odd = step("Gather", "x", "i", unheard_of=1)
    assert odd.rule is None and odd.meaning(1).role is Role.INDEX
    assert step("UnheardOf", "x").meaning(0) == PLAIN


@pytest.mark.parametrize(("op", "is_random"), [("Bernoulli", True), ("Relu", False)])
def test_a_step_knows_whether_it_draws(op, is_random):
    assert step(op, "x").is_random is is_random


def test_a_meaning_names_only_attributes_that_its_rule_reads():
    named = [
        (set(rule.meaning(place).compared_with), rule.attributes)
        for versions in RULES.values()
        for rule in versions.values()
        for place in range(3)
    ]
    assert any(keys for keys, _ in named) and all(keys <= read for keys, read in named)

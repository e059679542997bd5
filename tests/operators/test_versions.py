"""Every version of every operator has a rule, and a test against an independent source."""

import re

import numpy as np
import onnx
import pytest

from onnx_assay.operators.plan import NEWEST_OPSETS
from onnx_assay.operators.registry import find_rule
from tests.operators.by_hand import BY_HAND
from tests.operators.support import assert_close, on_oracle, on_rules, on_runtime
from tests.operators.test_machine_learning import SAMPLES as ML_SAMPLES
from tests.operators.test_random import RANDOM
from tests.operators.versions import all_versions, cases_by_version, restatements

WITHOUT_RULE = {("ai.onnx.preview.training", "Gradient", 1)}  # It differentiates the graph.
NOT_RESTATED = re.compile(
    "test_("
    # These use what only the newest version means.
    "gemm_(linear|high_rank).*|mod_float.*fmod_0.*|scatter.*_mean.*|mvn_zero_variance|gridsample_volumetric.*"
    "|(and|or|xor)_bcast4v4d|(de)?quantizelinear_axis|flatten_negative_axis."
    "|scatter.*_(min|max)(_.*)?|.*wrap.*"
    # These draw.
    "|bernoulli.*|training_dropout(_default)?(_mask)?"
    # ONNX Runtime hands this type back as bytes.
    "|cast.*_to_FLOAT8E4M3FN"
    # ONNX Runtime is wrong on these: see the known case ort-kernel-pool-same-ignores-dilation.
    "|averagepool_1d_dilations_same.*"
    ")"
)


def test_every_version_of_the_installed_onnx_has_a_rule_that_reads_its_attributes():
    gaps = []
    for domain, name, version in set(all_versions()) - WITHOUT_RULE:
        rule = find_rule(domain, name, version)
        attributes = onnx.defs.get_schema(name, version, domain).attributes.keys()
        if rule is None or version > NEWEST_OPSETS[domain]:
            gaps.append((name, version))
        elif unread := attributes - rule.attributes - {"consumed_inputs"}:
            gaps.append((name, version, unread))
    assert gaps == []


def _agreeing_restatements(key):
    """How many agree with ONNX Runtime or, where it lacks the version, with ONNX's own values."""
    count = 0
    for case, model, feeds in restatements(*key):
        if not NOT_RESTATED.fullmatch(case.name):
            try:
                expected = on_runtime(model, feeds)
            except Exception:
                expected = case.data_sets[0][1]
            try:
                assert_close(on_oracle(model, feeds), expected, rtol=1e-3)
            except Exception as error:
                raise AssertionError(f"{case.name} as {key}") from error
            count += 1
    return count


def test_every_version_agrees_with_an_independent_source():
    others = {sample[:2] for sample in [*BY_HAND, *ML_SAMPLES, *RANDOM]}
    untested = [
        key
        for key in all_versions()
        if key not in cases_by_version()
        and key not in WITHOUT_RULE
        and not _agreeing_restatements(key)
        and key[1:] not in others
    ]
    assert untested == []


@pytest.mark.parametrize(
    ("name", "version", "sample", "expected"),
    BY_HAND,
    ids=lambda x: x if isinstance(x, str | int) else "",
)
def test_versions_that_no_node_case_fits(name, version, sample, expected):
    model, feeds = sample
    opset = model.opset_import[0].version
    assert onnx.defs.get_schema(name, opset).since_version == version
    assert name in {node.op_type for node in model.graph.node}
    wanted = on_runtime(model, feeds) if expected is None else [np.asarray(x) for x in expected]
    assert_close(on_rules(model, feeds), wanted)

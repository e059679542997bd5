"""Writes docs/operators.md: `python -m tests.operators.page`.

Whether an operator traces is measured, by lowering the models that test it.
"""

from collections import defaultdict
from pathlib import Path

import onnx
from onnx import numpy_helper

from onnx_assay.models import Model
from onnx_assay.operators.registry import RULES
from onnx_assay.proof import lower
from tests.operators.mutants import seeds
from tests.operators.support import ORT, f32, one_node
from tests.operators.test_random import RANDOM
from tests.operators.versions import all_versions

PAGE = Path(__file__).parents[2] / "docs" / "operators.md"
MARK = "<!-- Written by `python -m tests.operators.page` from here on. -->\n"
_TITLES = {"": "ai.onnx"}


def _with_constant_settings(model, feeds):
    """Exporters store shapes, axes and scales, where tests feed them."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    graph = model.graph
    for value in list(graph.input)[1:]:
        x = feeds[value.name]
        steers = graph.node[0].op_type in ("Resize", "Upsample")
        if hasattr(x, "dtype") and x.size <= 8 and (steers or x.dtype.kind in "ib"):
            graph.initializer.append(numpy_helper.from_array(x, value.name))
            graph.input.remove(value)
    return Model(model)


def _is_opaque(model):
    return any(item.name == "opaque" for item in lower(model).instructions)


def _traces(samples):
    results = {not _is_opaque(_with_constant_settings(*sample)) for sample in samples[:6]}
    return "yes" if results == {True} else "in some forms" if True in results else "no"


def tables():
    samples = defaultdict(list, seeds())
    for op, version, inputs, attributes, _ in RANDOM:
        samples[op].append(one_node(op, *inputs, opset=version, **attributes))
    samples["SimplifiedLayerNormalization"] = [
        one_node("SimplifiedLayerNormalization", f32([1]), f32([1]))
    ]
    versions = defaultdict(list)
    for domain, name, version in all_versions():
        versions[domain, name].append(version)
    lines = []
    for domain in sorted({domain for domain, _ in versions} | {ORT}):
        lines += [
            f"\n## {_TITLES.get(domain, domain)}\n",
            "| Operator | Versions | Traces |",
            "|---|---|---|",
        ]
        for name in sorted(name for home, name in RULES if home == domain):
            own = samples[f"ort.{name}" if domain == ORT else name]
            listed = ", ".join(map(str, versions[domain, name] or [1]))
            lines.append(f"| {name} | {listed} | {_traces(own)} |")
    return "\n".join(lines) + "\n"


def page():
    return PAGE.read_text().partition(MARK)[0] + MARK + tables()


if __name__ == "__main__":
    PAGE.write_text(page())

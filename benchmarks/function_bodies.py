"""Check every function body in the standard against its operator: `make function-bodies`.

The calls are those of ONNX's own node tests, at each opset for which the operator has a body. Each
is tried on its own data, and on generated floats in three types. Nothing runs but the oracle. Give
operators' names to check only those. docs/function-bodies.md explains what it finds.
"""

import sys
import warnings
from collections import Counter, defaultdict

import numpy as np
from onnx import GraphProto, defs, helper, numpy_helper
from onnx.backend.test.case.node import collect_testcases

from onnx_assay import AssayError
from onnx_assay.testing import AssayFailure, assert_function_body
from onnx_assay.testing.context import Context, running

MOST_CALLS = 8  # For one body. Attention alone has hundreds of node tests.
# Corners of the specification that no node test visits.
MORE_CALLS = {
    "Bernoulli": [([np.float32([0, 1, 1, 0])], {}, ["y"])],
    "LayerNormalization": [
        ([np.float32(np.arange(12).reshape(2, 2, 3)), np.float32([1, 2, 3])], {"axis": 1}, ["y"])
    ],
    "ReduceLogSumExp": [([np.float32([1000, 1000])], {}, ["y"])],
    "Range": [([np.int64(0), np.int64(2**26 + 1), np.int64(2**24)], {}, ["y"])],
}


def bodies():
    """Each version of an operator, with each opset at which it has another body."""
    for schema in defs.get_all_schemas_with_history():
        written = [
            *schema.function_opset_versions,
            *schema.context_dependent_function_opset_versions,
        ]
        for opset in sorted({max(version, schema.since_version) for version in written}):
            if (
                defs.get_schema(schema.name, opset, schema.domain).since_version
                == schema.since_version
            ):
                yield schema.name, schema.domain, opset


def node_tests():
    calls = defaultdict(list)
    for case in collect_testcases(None):
        graph = case.model.graph
        if len(graph.node) == 1 and "_expanded" not in case.name:
            node = graph.node[0]
            data = dict(zip((x.name for x in graph.input), case.data_sets[0][0], strict=True))
            inputs = [as_input(data.get(name)) for name in node.input]
            attributes = {x.name: helper.get_attribute_value(x) for x in node.attribute}
            outputs = [name and f"y{index}" for index, name in enumerate(node.output)]
            calls[node.op_type].append((inputs, attributes, outputs))
    return calls


def as_input(value):
    if isinstance(value, list) and value:
        return f"seq({value[0].dtype}[{','.join(map(str, value[0].shape))}])"
    return numpy_helper.to_array(value) if hasattr(value, "raw_data") else value


def generated(inputs, dtype):
    """The float32 tensors as bare types. A scalar is usually a setting, and keeps its value."""

    def bare(x):
        if getattr(x, "dtype", None) != np.float32:
            return x
        return f"{dtype}[{','.join(map(str, x.shape))}]" if x.ndim else x.astype(dtype)

    return list(map(bare, inputs))


def judged(name, domain, opset, calls):
    """The result of each valid call, with the kind of its inputs."""
    versions = {"opsets": {domain: opset}} if domain else {"opset": opset}
    for inputs, attributes, outputs in calls:
        kinds = {"given data": inputs}
        # A subgraph declares its types, so they cannot change.
        if any(isinstance(value, GraphProto) for value in attributes.values()):
            kinds["float32"] = generated(inputs, "float32")
        elif any(getattr(x, "dtype", None) == np.float32 for x in inputs):
            kinds |= {x: generated(inputs, x) for x in ("float32", "float16", "float64")}
        for kind, each in kinds.items():
            try:
                report = assert_function_body(
                    name, each, attributes, domain, outputs=outputs, on=[], **versions
                )
            except AssayFailure as failure:
                report = failure.report
            except AssayError:
                continue  # The call is not valid at this opset or in this type.
            yield kind, report.results[0]


def main(names):
    warnings.simplefilter("ignore")
    running.set(Context(diagnose=False))
    tests, totals = node_tests(), Counter()
    print("| Operator | Opset | Verdict | Calls | Inputs | First case |\n|---|---|---|---|---|---|")
    for name, domain, opset in sorted(bodies()):
        if names and name not in names:
            continue
        own = tests[name]
        calls = own[:: -(-len(own) // MOST_CALLS) or 1] + MORE_CALLS.get(name, [])
        found = list(judged(name, domain, opset, calls))
        wrong = [(kind, result) for kind, result in found if result.is_defect]
        right = any(result.ok for _, result in found)
        verdict = "wrong" if wrong else "right" if right else "inconclusive"
        totals[verdict] += 1
        if verdict != "right":
            shown = wrong or found
            kinds = ", ".join(dict.fromkeys(kind for kind, _ in shown))
            first = shown[0][1].message if shown else "no call is valid at this opset"
            cells = name, opset, verdict, f"{len(shown)} of {len(found)}", kinds, first
            print(f"| {' | '.join(' '.join(str(cell).split()) for cell in cells)} |", flush=True)
    print(f"\n{totals.total()} bodies: " + ", ".join(f"{n} {x}" for x, n in totals.most_common()))


if __name__ == "__main__":
    main(sys.argv[1:])

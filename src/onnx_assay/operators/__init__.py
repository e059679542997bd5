"""What each ONNX operator means, and the walk that applies those rules to a graph.

`rules` holds one file for each family of operators. `registry` declares and finds rules,
`meanings` says what their operands mean, `plan` binds them to a graph's nodes, and `walk` runs a
plan in any reading.
"""

from onnx_assay.operators import rules  # noqa: F401  Importing the rules declares them.
from onnx_assay.operators.plan import Plan, Step, plan_of
from onnx_assay.operators.values import from_value, to_value
from onnx_assay.operators.walk import NodeError, Scope, UnjudgedNode, Walk

__all__ = [
    "NodeError",
    "Plan",
    "Scope",
    "Step",
    "UnjudgedNode",
    "Walk",
    "from_value",
    "plan_of",
    "to_value",
]

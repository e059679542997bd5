"""Subgraphs that no trial has run."""

from collections.abc import Iterator

from onnx_assay.operators import Plan, Step


def unreached(plan: Plan, reached: set[Plan]) -> Iterator[tuple[Step, str]]:
    for step in plan.steps:
        for name, body in step.bodies.items() if step.rule else ():
            if body in reached:
                yield from unreached(body, reached)
            else:
                yield step, name

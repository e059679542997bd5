"""The nodes that a tool seems to have left alone. They meet with no rounding moved.

It is only a guess, which saves work. Where it is wrong, the outputs stay apart.
"""

from onnx_assay.operators import Plan, Step


def untouched_steps(before: Plan, after: Plan) -> set[Step]:
    """Those of both plans. One that feeds a changed node may have taken that node in."""
    old, new = _by_wiring(before), _by_wiring(after)
    changed = (old.get(key) or new[key] for key in old.keys() ^ new.keys())
    feeding = {name for step in changed for name in step.reads}
    same = (key for key in old.keys() & new.keys() if feeding.isdisjoint(old[key].outputs))
    return {side[key] for key in same for side in (old, new)}


def _by_wiring(plan: Plan) -> dict[tuple[str, ...], Step]:
    """Without the names of constants, which tools change freely."""
    varying, found = set(plan.inputs), {}
    for step in plan.steps:
        if reads := [name for name in step.reads if name in varying]:
            varying.update(step.outputs)
            found[step.node.op_type, *reads, *step.outputs] = step
    return found

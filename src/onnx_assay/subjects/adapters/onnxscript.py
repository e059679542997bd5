"""onnxscript's optimiser. It has no switches, so a pass is turned off by patching it."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cache
from typing import Any

from . import About

ABOUT = About(
    "onnxscript",
    "transform",
    module="onnxscript.optimizer",
    distribution="onnxscript",
    extra="onnxscript",
)

_COMMON_PASSES = (
    *("InlinePass", "RemoveUnusedNodesPass", "RemoveUnusedFunctionsPass", "RemoveUnusedOpsetsPass"),
    *("LiftConstantsToInitializersPass", "LiftSubgraphInitializersToMainGraphPass"),
    *("DeduplicateInitializersPass", "CommonSubexpressionEliminationPass"),
    *("OutputFixPass", "NameFixPass"),
)


@cache
def _rules() -> list[tuple[str, Any]]:
    """The default rules. One with no name goes by that of the variable that it was made from."""
    from onnxscript import rewriter

    # Commuting a rule copies it, and the copies share its replacement.
    variables = {
        id(value._replacement_pattern): name
        for module_name, module in sorted(sys.modules.items(), reverse=True)
        if module_name.startswith("onnxscript.rewriter.rules.common.")
        for name, value in vars(module).items()
        if isinstance(value, rewriter.RewriteRule)
    }
    return [
        (rule.name or variables.get(id(rule._replacement_pattern), f"rule_{index}"), rule)
        for index, rule in enumerate(rewriter._DEFAULT_REWRITE_RULES)
    ]


def _pass_types() -> dict[str, Any]:
    from onnx_ir.passes import common
    from onnxscript.optimizer._constant_folding import FoldConstantsPass

    present = {name: getattr(common, name) for name in _COMMON_PASSES if hasattr(common, name)}
    return {"FoldConstantsPass": FoldConstantsPass, **present}


def passes() -> list[str]:
    return list(dict.fromkeys([*(name for name, _ in _rules()), *_pass_types()]))


def transform(model: Any, off: Sequence[str]) -> Any:
    from unittest import mock

    from onnx_ir.passes import PassResult
    from onnxscript import optimizer

    def change_nothing(self: Any, model: Any) -> Any:
        return PassResult(model, modified=False)

    with ExitStack() as patches:
        for name, rule in _rules():
            if name in off:
                patches.enter_context(mock.patch.object(rule, "try_rewrite", lambda *_, **__: None))
        for name, kind in _pass_types().items():
            if name in off:
                patches.enter_context(mock.patch.object(kind, "call", change_nothing))
        return optimizer.optimize(model)


def fired(model: Any, off: Sequence[str]) -> list[str]:
    from unittest import mock

    names = []

    def watch(name: str, owner: Any, method: str) -> Any:
        original = getattr(owner, method)

        def watched(*arguments: Any, **keywords: Any) -> Any:
            result = original(*arguments, **keywords)
            if getattr(result, "modified", result is not None):
                names.append(name)
            return result

        return mock.patch.object(owner, method, watched)

    with ExitStack() as patches:
        for name, rule in _rules():
            patches.enter_context(watch(name, rule, "try_rewrite"))
        for name, kind in _pass_types().items():
            patches.enter_context(watch(name, kind, "call"))
        transform(model, off)
    return names

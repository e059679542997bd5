"""Assertions about structure, which run nothing."""

import inspect
import re
from collections.abc import Iterable
from typing import Any

from onnx_assay import models
from onnx_assay.core.errors import OptionError
from onnx_assay.proof import Program, lower, structural_difference
from onnx_assay.testing.cases import Written, source_of
from onnx_assay.testing.outcomes import AssayFailure

__tracebackhide__ = __unittest = True

# A model's text may name its graph `program` too, but its inputs do not start with a percent sign.
_PROGRAM = re.compile(r"(\s*#.*\n)*\s*program\s*\(\s*(%|\)\s*\{)")


def assert_structural_equal(
    actual: Written | Program,
    expected: Written | Program,
    *,
    level: int = 0,
    disable: Iterable[str] = (),
) -> None:
    """Assert that both are one program, up to names and the order of independent instructions.

    Each is a model, which is lowered with the passes up to `level`, or a program. `expected` may
    also be a program's text, as `onnx-assay show` prints it.
    """
    off = (disable,) if isinstance(disable, str) else tuple(disable)

    def lowered(side: Written | Program) -> Program:
        if isinstance(side, Program):
            return side
        return lower(models.load(source_of(side)), level=level, disable=off)

    wanted = expected if isinstance(expected, str) and _PROGRAM.match(expected) else None
    if difference := structural_difference(lowered(actual), wanted or lowered(expected)):
        raise AssayFailure(difference)


def assert_relax_equal(model: Written, expected: Any, **options: Any) -> None:
    """Assert that TVM imports the model as this Relax module. Nothing is compiled.

    `options` go to TVM's `from_onnx`. The weights that it attaches as `params` are not compared.
    """
    proto = models.load(source_of(model)).whole()
    try:
        import tvm
        from tvm.relax.frontend.onnx import from_onnx
    except ImportError:
        raise OptionError("assert_relax_equal needs TVM: pip install apache-tvm") from None
    if not isinstance(expected, tvm.IRModule):
        raise OptionError(f"give an IRModule to expect, and not a {type(expected).__name__}.")
    for name in options.keys() - inspect.signature(from_onnx).parameters.keys():
        raise TypeError(f"unexpected keyword argument {name!r}")
    try:
        module = from_onnx(proto, **options)
    except Exception as error:
        raise AssayFailure(f"TVM does not import the model: {error}") from error
    module["main"] = module["main"].without_attr("params")
    try:
        tvm.ir.assert_structural_equal(module, expected)
    except ValueError as error:
        raise AssayFailure(f"TVM imports the model as another module.\n{error}") from None

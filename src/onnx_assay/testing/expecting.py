"""Holding the values and shapes that a test expects against the oracle."""

from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Any, TypeAlias

import numpy as np

from onnx_assay.checks import Result
from onnx_assay.core.dtypes import Data, dtype_of
from onnx_assay.core.errors import InputError, NoRuleError, OptionError
from onnx_assay.core.sizes import shape_text
from onnx_assay.evaluation import exact_outputs
from onnx_assay.inputs import Trial
from onnx_assay.models import conform_element
from onnx_assay.operators import NodeError, Plan, plan_of
from onnx_assay.oracle import Oracle
from onnx_assay.testing.cases import Case
from onnx_assay.trials.verdicts import describe

Expected: TypeAlias = Mapping[str, Any] | Sequence[Mapping[str, Any]] | None
Shapes: TypeAlias = Mapping[str, Sequence[int | None]]

_MOST_TYPED = 4096  # Nobody types more elements than this.
# Python drops trailing zeros, so 0.5 may have been typed as 0.50.
_LEAST_DECIMALS, _LEAST_DIGITS = 2, 3


def unmet(case: Case, expected: Expected, shapes: Shapes | None) -> list[Result]:
    """One result for each expectation that the oracle does not confirm."""
    if expected is None and shapes is None:
        return []
    plan, trials = plan_of(case.model), list(case.supply())
    sets: Any = expected if isinstance(expected, list | tuple) else [expected] * len(trials)
    if len(sets) != len(trials):
        raise OptionError(f"there are {len(sets)} sets of outputs for {len(trials)} of inputs.")
    for each in (*sets, shapes):
        if each is not None and not (isinstance(each, Mapping) and each):
            raise OptionError(f"expected outputs are a dict by name, with some of {plan.outputs}.")
        for name in (each or {}).keys() - set(plan.outputs):
            raise OptionError(f"the model has no output {name!r}. Its outputs: {plan.outputs}.")
    found: dict[str, Result] = {}
    for trial, values in zip(trials, sets, strict=True):
        try:
            for result in _on_trial(case, plan, trial, values or {}, shapes or {}):
                found.setdefault(result.subject, result)
        except NodeError as error:
            raise InputError(f"{case.model.label} does not accept {trial.label}: {error}") from None
    return list(found.values())


def _on_trial(
    case: Case, plan: Plan, trial: Trial, values: Mapping[str, Any], shapes: Shapes
) -> Iterator[Result]:
    for name in dict.fromkeys([*values, *shapes]):
        subject, cone = f"the expected {name}", plan.cone([name])
        try:
            exact = exact_outputs(cone, trial.inputs)[name]
        except NoRuleError as error:
            yield Result(subject, "inconclusive", message=str(error))
            continue
        if name in shapes and not _fits(shape := getattr(exact, "shape", None), shapes[name]):
            seen = "no shape" if shape is None else f"the shape {shape_text(shape)}"
            message = f"{name} has {seen}, and the test expects {list(shapes[name])}"
            yield Result(subject, "differs", "shape", message=message, inputs=trial.label)
        elif name in values and (result := _judged(case, cone, trial, values[name], exact)):
            if result.is_defect and (free := _generated(case, cone)):
                raise OptionError(f"{subject} depends on {free[0]!r}. Give that in `inputs`.")
            yield result


def _fits(shape: Sequence[int] | None, wanted: Sequence[int | None]) -> bool:
    if shape is None or len(shape) != len(wanted):
        return False
    return all(size in (None, actual) for size, actual in zip(wanted, shape, strict=True))


def _judged(case: Case, cone: Plan, trial: Trial, value: Any, exact: Any) -> Result | None:
    (name,) = cone.outputs
    subject = f"the expected {name}"
    try:
        typed = _as_typed(value, exact, name)
    except InputError as error:
        return Result(subject, "differs", "dtype", message=str(error).removeprefix("input "))
    found = Oracle(cone, trial.inputs, case.tolerance).assess({name: typed})
    if found.first is not None:
        message = f"in the test, {describe(found.first)}"
        symptom = found.first.mismatch.symptom
        return Result(subject, "differs", symptom, message=message, inputs=trial.label)
    if found.undecided or found.excused:
        reason = found.undecided or "the standard leaves some of its elements open"
        return Result(subject, "inconclusive", message=reason)
    return None


def _generated(case: Case, cone: Plan) -> list[str]:
    """The inputs of this part of the model that the test gives no value for."""
    sets = case.inputs if isinstance(case.inputs, list | tuple) else [case.inputs or {}]
    read = {*cone.outputs, *(name for step in cone.steps for name in step.reads)}
    free = read - {*cone.initializers, *case.settings.get("values", {})}
    return [
        name
        for name in cone.inputs
        if name in free and any(isinstance(given, Mapping) and name not in given for given in sets)
    ]


def _as_typed(value: Any, exact: Any, name: str) -> Any:
    """The value in the output's type. Elements that are right to their last digit become exact."""
    if isinstance(exact, list) and isinstance(value, list | tuple) and len(value) == len(exact):
        return [_as_typed(item, other, name) for item, other in zip(value, exact, strict=True)]
    if not isinstance(exact, np.ndarray) or value is None:
        return value
    dtype = dtype_of(exact.dtype)
    array = conform_element(value, dtype, name)
    if not dtype.is_continuous or array.shape != exact.shape or array.size > _MOST_TYPED:
        return array
    given, right = array.astype(np.float64), exact.astype(np.float64)
    with np.errstate(invalid="ignore"):
        near = np.abs(given - right) <= _half_units(np.asarray(value), given)
    return np.where(near, exact, array)


def _half_units(typed: Data, given: Data) -> Data:
    """People round a whole list to so many decimals, or to so many digits. Whole numbers stand."""
    finite = np.isfinite(given)
    if (given == np.round(given))[finite].all():
        return np.zeros(given.shape)
    numbers = [Decimal(str(item)).as_tuple() for item in typed[finite]]
    decimals = max(_LEAST_DECIMALS, *(-int(number.exponent) for number in numbers))
    digits = max(_LEAST_DIGITS, *(len(number.digits) for number in numbers))
    leading = np.floor(np.log10(np.where(finite & (given != 0), np.abs(given), 1e-300)))
    return np.asarray(0.5 * 10.0 ** np.maximum(-decimals, leading + 1 - digits))

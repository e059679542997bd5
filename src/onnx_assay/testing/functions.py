"""An operator as a call, and as its function body."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Unpack

from onnx import FunctionProto, defs

from onnx_assay.checks import Report, Result
from onnx_assay.checks.settings import Settings
from onnx_assay.core.errors import ModelError, OptionError
from onnx_assay.models import Model
from onnx_assay.models.graphs import find_schema, normal_domain
from onnx_assay.operators.registry import RULES
from onnx_assay.testing.bodies import body_versions, runtime_body, standard_body, with_body
from onnx_assay.testing.body_results import body_result
from onnx_assay.testing.building import DEFAULT_OPSET, Builder, Function, parse_function
from onnx_assay.testing.cases import Case, Opsets, cases_of, opsets_of, runtimes_of
from onnx_assay.testing.outcomes import Allow, allowed, conclude, named

__tracebackhide__ = __unittest = True

_RUNTIME_DOMAIN = "com.microsoft"


def assert_function_body(
    op_type: str,
    inputs: Sequence[Any],
    attributes: Mapping[str, Any] | None = None,
    domain: str = "",
    opset: Opsets = None,
    *,
    outputs: int | Sequence[str] | None = None,
    opsets: Mapping[str, int] | None = None,
    functions: Function | Sequence[Function] = (),
    on: Any = None,
    allow: Allow = (),
    timeout: float = 600,
    **settings: Unpack[Settings],
) -> Report:
    """Assert that a body means what its operator does, and that runtimes compute both rightly.

    An input is data, a type such as `float[N,4]`, an `Input`, or None to leave it out. `opset` is
    the standard's version and `opsets` has those of other domains. `functions` holds your own body
    for `op_type`, and those that it calls. Unless `on` is given, ONNX Runtime runs what it can.
    """
    allow, domain = allowed(allow), normal_domain(domain)
    if not isinstance(inputs, list | tuple):
        raise OptionError("the inputs are a list, in the operator's order.")
    runtimes = runtimes_of("ort" if on is None else on, timeout)
    given = [functions] if isinstance(functions, str | FunctionProto) else functions
    own = [parse_function(function, domain or "local") for function in given]
    own.sort(key=lambda function: function.name != op_type)
    if own and own[0].name != op_type:
        raise OptionError(f"none of the functions is named {op_type}.")
    domain = domain or (own[0].domain if own and not defs.has(op_type) else "")
    is_operator = (domain, op_type) in RULES or defs.has(op_type, domain)
    if own and not is_operator and not runtimes:
        raise OptionError(f"{op_type} means only what its body does, so give a runtime in `on`.")
    results: list[Result] = []
    for version in [_usual_opset(op_type, domain, own)] if opset is None else opsets_of(opset):
        builder = Builder(version, opsets)
        for function in () if is_operator else own:
            builder.function(function)
        names = [
            None if x is None else builder.input(x, name=f"x{i}") for i, x in enumerate(inputs)
        ]
        while names and names[-1] is None:
            names.pop()
        schema = find_schema(op_type, domain, (opsets or {}).get(domain, 1) if domain else version)
        wanted = outputs or (len(own[0].output) if own else schema.min_output if schema else 1)
        wanted = [f"y{index}" for index in range(wanted)] if isinstance(wanted, int) else wanted
        builder.node_with_outputs(wanted, f"{domain}.{op_type}", *names, **attributes or {})
        (case,) = cases_of(builder.output(*filter(None, wanted)), None, settings)
        found = _judge(case, schema, own, runtimes, compares=is_operator or not own)
        results += named(found, "{}" if opset is None else f"{{}} at opset {version}")
    # Where the test chose no runtime, the oracle's verdict on the body stands without one.
    lenient = on is None and is_operator
    return conclude(results, allow | {"unsupported"} if lenient else allow, case.seed)


def _usual_opset(op_type: str, domain: str, own: Sequence[FunctionProto]) -> int:
    """That of the user's function, or the first from our default on in which there is a body."""
    for entry in own[0].opset_import if own else ():
        if not normal_domain(entry.domain):
            return entry.version
    for version in range(DEFAULT_OPSET, defs.onnx_opset_version() + 1):
        schema = find_schema(op_type, domain, version)
        if schema and (own or body_versions(schema, version)):
            return version
    return DEFAULT_OPSET


def _judge(
    case: Case,
    schema: defs.OpSchema | None,
    own: Sequence[FunctionProto],
    runtimes: list[Any],
    *,
    compares: bool,
) -> list[Result]:
    """Without `compares`, the operator means only its body, which cannot vouch for itself."""
    op_type = case.model.proto.graph.node[0].op_type
    title, results = f"the body of {op_type}", []
    body = None
    try:
        body = _body(case.model, schema, own)
    except _NoBody as reason:
        results = [Result(title, "inconclusive", message=str(reason))]
    except ModelError as error:
        results = [Result(title, "failed", "invalid-model", message=str(error))]
    if body is not None and compares:
        results = [replace(body_result(case, body), subject=title)]
    if runtimes:
        runs = body is not None and not any(result.is_defect for result in results)
        results += named(case.check(runtimes), f"the call of {op_type} on {{}}")
        if body is not None and runs:
            results += named(case.with_model(body).check(runtimes), f"{title} on {{}}")
    return results


class _NoBody(Exception):
    """The operator may have a body, but none can be had for this call."""


def _body(call: Model, schema: defs.OpSchema | None, own: Sequence[FunctionProto]) -> Model:
    """The model with the body in the call's place."""
    node = call.proto.graph.node[0]
    if own:
        return with_body(call, own[0], own[1:])
    if node.domain == _RUNTIME_DOMAIN:
        if body := runtime_body(call):
            return body
        raise _NoBody(
            "ONNX Runtime shows a body only for a type that has no kernel, and showed none. "
            "Try float16, or give the body in `functions`"
        )
    version = call.opsets[node.domain]
    if schema is None or not body_versions(schema, version):
        raise OptionError(
            f"{node.op_type} has no function body at opset {version}. "
            "A later opset may have one, or give yours in `functions`."
        )
    function = standard_body(call, schema)
    if function is None:
        raise _NoBody("the standard has no body for these types and attributes")
    return with_body(call, function)

"""ONNX Runtime, at each of its levels and on each of its providers."""

import ctypes
import math
import os
import re
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from . import About, dtype_named, name_of, quoted

_LEVELS = {
    "all": "ORT_ENABLE_ALL",
    "none": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "layout": "ORT_ENABLE_LAYOUT",
}
# The log names only the group that a rewrite rule belongs to, and each rule has its own switch.
_RULES = {
    "Level1_RuleBasedTransformer": (
        *("EliminateIdentity", "EliminateSlice", "UnsqueezeElimination", "EliminateDropout"),
        *("ExpandElimination", "CastElimination", "PreShapeNodeElimination", "NoopElimination"),
        *("DivMulFusion", "FuseReluClip", "GemmSumFusion", "GemmTransposeFusion"),
        *("NotWhereFusion", "ConvAddFusion", "ConvMulFusion", "ConvBNFusion", "Pad_Fusion"),
        *("MatMul_BatchNormalization_Fusion", "LabelEncoderFusion"),
    ),
    "Level2_RuleBasedTransformer": ("ClipQuantRewrite", "ReluQuantRewrite", "GemmTransposeFusion"),
}
# Before 1.17, the log names no transformer. These are the ones that such releases have.
_UNLOGGED = (
    *_RULES,
    *("AttentionFusion", "Avx2WeightS8ToU8Transformer", "BiasDropoutFusion", "BiasGeluFusion"),
    *("BiasSoftmaxFusion", "CommonSubexpressionElimination", "ConstantFolding", "ConstantSharing"),
    *("ConvActivationFusion", "ConvAddActivationFusion", "DoubleQDQPairsRemover"),
    *("DynamicQuantizeMatMulFusion", "EmbedLayerNormFusion", "FastGeluFusion", "GeluFusion"),
    *("GatherToSliceFusion", "GatherToSplitFusion", "GemmActivationFusion", "LayerNormFusion"),
    *("MatMulActivationFusion", "MatMulAddFusion", "MatMulIntegerToFloatFusion"),
    *("MatMulScaleFusion", "MatmulTransposeFusion", "NchwcTransformer", "NhwcTransformer"),
    *("QDQFinalCleanupTransformer", "QDQPropagationTransformer", "QDQS8ToU8Transformer"),
    *("QDQSelectorActionTransformer", "QuickGeluFusion", "ReshapeFusion"),
    *("SimplifiedLayerNormFusion", "SkipLayerNormFusion", "TransposeOptimizer"),
)
# The types that numpy lacks, which only an OrtValue can carry, by ONNX's codes.
_NARROW = {
    16: "bfloat16",
    17: "float8_e4m3fn",
    18: "float8_e4m3fnuz",
    19: "float8_e5m2",
    20: "float8_e5m2fnuz",
    21: "uint4",
    22: "int4",
    23: "float4_e2m1fn",
    24: "float8_e8m0fnu",
    25: "uint2",
    26: "int2",
    27: "float6_e2m3fn",
    28: "float6_e3m2fn",
}
# `y = Relu(x)`, serialised, so that listing the passes does not need the onnx package.
_SMALLEST_MODEL = (
    b'\x08\x07:+\n\x0c\n\x01x\x12\x01y"\x04Relu\x12\x01gZ\x0b\n\x01x\x12\x06\n\x04\x08\x01\x12\x00'
    b"b\x0b\n\x01y\x12\x06\n\x04\x08\x01\x12\x00B\x02\x10\r"
)

ABOUT = About(
    "ort",
    "runtime",
    module="onnxruntime",
    distribution="onnxruntime",
    takes="path-or-bytes",
    options={"level": tuple(_LEVELS), "provider": (), "config": (), "library": ()},
    variant="level",
    always_present=tuple(_LEVELS),
    unsupported=(
        r"^NotImplemented:|is not a registered function/op|Unsupported model IR version"
        r"|No corresponding Numpy type|only \*guarantees\* support"
        r"|^InvalidGraph:.*No Op registered for|Only N can be zero"
        r"|\b(is|are) not (currently )?supported|not supported for|does not support"
        r"|not currently registered or supported|only supports|Failed to construct locale"
        r"|exclude_outside can be set to 1 when"
        # Its Python interface takes only some types of map.
        r"|Unexpected input data type\. Actual: \(\(map|Unexpected value type +<class"
    ),
    pass_groups=tuple(_RULES),
)


def _session(
    model: str | bytes,
    off: Sequence[str],
    level: str = "all",
    provider: str = "CPU",
    config: Sequence[str] = (),
    library: Sequence[str] = (),
    folder: str = "",
) -> Any:
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # Old releases ignore the environment.
    options, provider_options = onnxruntime.SessionOptions(), {}
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, _LEVELS[level])
    options.log_severity_level = 4
    for path in library:
        options.register_custom_ops_library(str(Path(path).expanduser().absolute()))
    entries = {"session.intra_op.allow_spinning": "0", "session.inter_op.allow_spinning": "0"}
    if _short(provider) != "CPU":
        entries["session.record_ep_graph_assignment_info"] = "1"
    if folder:
        entries["session.model_external_initializers_file_folder_path"] = folder
    entries.update(entry.partition("=")[::2] for entry in config)
    for key, value in entries.items():
        if key.startswith("provider."):
            provider_options[key.removeprefix("provider.")] = value
        elif "." in key:
            options.add_session_config_entry(key, value)
        else:
            kind = type(getattr(options, key))
            setattr(options, key, value if kind is str else kind(int(value)))
    providers = [(f"{_short(provider)}ExecutionProvider", provider_options)]
    return onnxruntime.InferenceSession(
        model, options, providers, disabled_optimizers=list(off), enable_fallback=0
    )


def _short(provider: str) -> str:
    return provider.removesuffix("ExecutionProvider")


def load(model: str | bytes, off: Sequence[str], **options: Any) -> Callable[[Any], Any]:
    try:
        session = _session(model, off, **options)
    except Exception as error:
        if type(error).__name__ != "NotImplemented" or options.get("level") == "none":
            raise
        _session(model, off, **{**options, "level": "none"})
        raise RuntimeError(f"an optimiser made a node that has no kernel: {error}") from None
    types = {output.name: output.type for output in session.get_outputs()}
    narrow = [
        name
        for name, kind in types.items()
        if re.match(r"tensor\((bfloat16|float[468]_?e|u?int[24]\b)", kind)
    ]
    plain = [name for name in types if name not in narrow]

    def run(inputs: dict[str, Any]) -> dict[str, Any]:
        feeds = {name: _to_feed(value) for name, value in inputs.items()}
        outputs = dict(zip(plain, session.run(plain, feeds) if plain else (), strict=True))
        if narrow:
            feeds = {name: _to_ort_value(value) for name, value in inputs.items()}
            values = session.run_with_ort_values(narrow, feeds)
            outputs.update(zip(narrow, map(_from_ort_value, values), strict=True))
        return {name: _with_typed_maps(outputs[name], kind) for name, kind in types.items()}

    vars(run)["session"] = session
    return run


def _to_feed(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: np.asarray(item).item() for key, item in value.items()}
    if isinstance(value, list) and any(map(_is_narrow, value)):
        raise NotImplementedError("its Python interface takes no sequence of this type")
    return _to_ort_value(value) if _is_narrow(value) else value


def _is_narrow(value: Any) -> bool:
    return isinstance(value, np.ndarray) and name_of(value.dtype) in _NARROW.values()


def _to_ort_value(value: Any) -> Any:
    from onnxruntime import OrtValue

    if not isinstance(value, np.ndarray) or value.dtype == object:
        raise NotImplementedError("its Python interface cannot return this type for these inputs")
    if not _is_narrow(value):
        return OrtValue.ortvalue_from_numpy(value.copy())
    name = name_of(value.dtype)
    if not hasattr(OrtValue, "ortvalue_from_numpy_with_onnx_type"):
        raise NotImplementedError(f"the Python interface of this release takes no {name} array")
    code = next(code for code, known in _NARROW.items() if known == name)
    result = OrtValue.ortvalue_from_shape_and_type(value.shape, code)
    content = np.frombuffer(value.tobytes(), np.uint8)
    if (width := _bits(name)) < 8:
        bits = np.unpackbits(content[:, None], 1, width, "little")
        content = np.packbits(bits, bitorder="little")
    if value.size:
        ctypes.memmove(result.data_ptr(), content.tobytes(), content.size)
    return result


def _from_ort_value(value: Any) -> Any:
    name, count = _NARROW[value.element_type()], math.prod(value.shape())
    size = math.ceil(count * (width := _bits(name)) / 8)
    content = np.frombuffer(ctypes.string_at(value.data_ptr(), size) if size else b"", np.uint8)
    if width < 8:
        bits = np.unpackbits(content, count=count * width, bitorder="little")
        content = np.packbits(bits.reshape(count, width), 1, "little")
    return content.copy().view(dtype_named(name)).reshape(value.shape())


def _bits(name: str) -> int:
    return int(re.findall(r"\d+", name)[0])


def _with_typed_maps(value: Any, kind: str) -> Any:
    """Maps come back holding Python's own numbers."""
    if not (found := re.search(r"map\(\w+,(?:tensor\()?(\w+)", kind)) or value is None:
        return value
    if isinstance(value, list):
        return [_with_typed_maps(item, kind) for item in value]
    dtype = {"float": "float32", "string": "object"}.get(found[1], found[1])
    return {key: np.array(item, dtype) for key, item in value.items()}


def optimize(model: str | bytes, off: Sequence[str], target: str, apart: bool, **rest: Any) -> None:
    """With `apart`, the weights go in a file beside `target`."""
    config = [*rest.pop("config", ()), f"optimized_model_filepath={target}"]
    if apart:
        config.append("session.optimized_model_external_initializers_file_name=weights")
    _session(model, off, config=[*config, "session.disable_prepacking=1"], **rest)


def _logged(model: str | bytes, off: Sequence[str], options: dict[str, Any]) -> dict[str, bool]:
    """Each transformer that ran, and whether it changed the model. Only the log says."""
    config = [*options.get("config", ()), "log_severity_level=1", "session.disable_prepacking=1"]
    with tempfile.TemporaryFile() as log:
        saved = os.dup(2)
        os.dup2(log.fileno(), 2)
        try:
            _session(model, off, **{**options, "config": config})
        finally:
            os.dup2(saved, 2)
            os.close(saved)
        log.seek(0)
        text = log.read().replace(b"\0", b"")  # On Windows, it writes UTF-16.
    lines = re.findall(rb"GraphTransformer (\S+) modified: (\d)", text)
    changed = {name for name, modified in lines if modified == b"1"}
    return {name.decode(): name in changed for name, _ in lines}


def passes(**options: Any) -> list[str]:
    ran = list(_logged(_SMALLEST_MODEL, (), options))
    fixed = _logged(_SMALLEST_MODEL, ran, options)
    if _release() < (1, 17) and options.get("level") != "none":
        ran = list(_UNLOGGED)
    names = (rule for name in ran if name not in fixed for rule in _RULES.get(name, (name,)))
    return list(dict.fromkeys(names))


def _release() -> tuple[int, ...]:
    import onnxruntime

    return tuple(map(int, onnxruntime.__version__.split(".")[:2]))


def takes() -> str:
    """Before 1.21, it finds external data only beside a model's file."""
    return ABOUT.takes if _release() >= (1, 21) else "path"


def fired(model: str | bytes, off: Sequence[str], **options: Any) -> list[str]:
    if _release() < (1, 17):
        raise NotImplementedError("this release does not say which passes changed a model")
    changed = [name for name, modified in _logged(model, off, options).items() if modified]
    groups = [name for name in changed if name in _RULES]
    rules = [*dict.fromkeys(rule for group in groups for rule in _RULES[group] if rule not in off)]

    def fires(some: list[str]) -> bool:
        log = _logged(model, [*off, *(rule for rule in rules if rule not in some)], options)
        return any(log.get(group) for group in groups)

    def among(some: list[str]) -> list[str]:
        """Those that fire with the other rules off, given that one of them does."""
        if len(some) < 2:
            return some
        left, right = some[: len(some) // 2], some[len(some) // 2 :]
        if not fires(left):
            return among(right) if len(right) > 1 or fires(right) else []
        return among(left) + (among(right) if fires(right) else [])

    return among(rules) + [name for name in changed if name not in _RULES]


def accuracy(provider: str = "CPU", **options: Any) -> str:
    name = _short(provider).lower()
    return (
        "cuda" if name == "cuda" or "tensorrt" in name else "webgpu" if name == "webgpu" else "cpu"
    )


def placement(run: Any, provider: str = "CPU", **options: Any) -> dict[str, Any] | None:
    if _short(provider) == "CPU" or not hasattr(run.session, "get_provider_graph_assignment_info"):
        return None
    parts = run.session.get_provider_graph_assignment_info()
    nodes = [(_short(part.ep_name), node.op_type) for part in parts for node in part.get_nodes()]
    return {
        "provider": _short(provider),
        "ran": [operator for name, operator in nodes if name == _short(provider)],
        "fallback": "CPU",
        "fell_back": [operator for name, operator in nodes if name != _short(provider)],
    }


def verify(provider: str = "CPU", **options: Any) -> None:
    import onnxruntime

    wanted, present = _short(provider), list(map(_short, onnxruntime.get_available_providers()))
    if wanted not in present:
        raise ValueError(f"there is no provider {wanted!r}. This build has {', '.join(present)}")
    if not hasattr(onnxruntime.GraphOptimizationLevel, _LEVELS[options.get("level", "all")]):
        raise ValueError(f"release {onnxruntime.__version__} has no level {options['level']}")
    for path in options.get("library", ()):
        if not Path(path).expanduser().is_file():
            raise ValueError(f"library={path} is not a file")
    session = _session(_SMALLEST_MODEL, (), provider=provider, **options)
    if session.get_providers()[0] != f"{wanted}ExecutionProvider":
        raise ValueError(f"the provider {wanted} did not start. Its libraries may be missing")


def workaround(off: Sequence[str], **options: Any) -> str:
    return f"InferenceSession(path, disabled_optimizers={quoted(off)})"

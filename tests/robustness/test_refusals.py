"""Under a cap on memory and CPU time, a file that asks too much gets one clear message."""

import json
import subprocess
import sys

import numpy as np
import onnx
import pytest

HEADER = '<ir_version: 10, opset_import: ["": 18, "own": 1]>'
FUNCTION = '<domain: "own", opset_import: ["": 18, "own": 1]>'
PLAIN = "g (float[2] x) => (float[2] y) <float[2] w = {3, 4}> { y = Mul(x, w) }"
HUGE = "<int64[2] s = {1000000, 1000000}>"
TURN = "b (int64 i, bool go, float a) => (bool more, float c) { more = Identity(go)  c = Neg(a) }"
# One process runs every command, since starting takes longer than any refusal.
CAPPED = """
import json, resource, sys
from click.testing import CliRunner
from onnx_assay.cli import main
resource.setrlimit(resource.RLIMIT_AS, (2**32, 2**32))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
results = (CliRunner().invoke(main, line.split()) for line in sys.argv[1:])
print(json.dumps([(result.exit_code, result.output) for result in results]))
"""


def binary(text):
    return onnx.parser.parse_model(f"{HEADER} {text}").SerializeToString()


def external(location):
    proto = onnx.ModelProto.FromString(binary(PLAIN))
    tensor = proto.graph.initializer[0]
    tensor.ClearField("float_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value=location)
    return proto.SerializeToString()


def calling(*bodies):
    functions = (f"{FUNCTION} f{n} (a) => (b) {{ {body} }}" for n, body in enumerate(bodies))
    return binary(f"g (float x) => (float y) {{ y = own.f0(x) }} {' '.join(functions)}")


DOUBLING = [f"t = own.f{n}(a)  b = own.f{n}(t)" for n in range(1, 41)]
FILES = {
    "empty": (b"", "is empty"),
    "cut": (binary(PLAIN)[:-20], "cut short"),
    "pointer": (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "git lfs pull"),
    "ort": (b"\x14\0\0\0ORTM\0\0\0\0", ".ort format"),
    "torch": (b"PK\x03\x04\0\0", "torch.onnx.export"),
    "missing": (external("absent"), "which is missing"),
    "outside": (external("../weights"), "outside the model's folder"),
    "cycle": (binary("g (float x) => (float y) { t = Add(x, y)  y = Neg(t) }"), "cycle"),
    "recursive": (calling("b = own.f1(a)", "b = own.f0(a)"), "may not be recursive"),
    "exponential": (calling(*DOUBLING, "b = Neg(a)"), "--limit nodes="),
    "endless": (
        binary(f'g (float x) => (float y) {{ y = Loop("", "", x) <body = {TURN}> }}'),
        "--limit loop_iterations=",
    ),
    "unending": (
        binary(f"""g (float x) => (float y) <bool on = {{1}}> {{
            y = Loop("", on, x) <body = {TURN}> }}"""),
        "--limit loop_iterations=",
    ),
    "declared": (
        binary("g (float[1000000,1000000] x) => (float[A,B] y) { y = Neg(x) }"),
        "--limit tensor_bytes=",
    ),
    "filled": (
        binary(f"g () => (float[A,B] y) {HUGE} {{ y = ConstantOfShape(s) }}"),
        "--limit tensor_bytes=",
    ),
    "expanded": (
        binary(f"g (float x) => (float[A,B] y) {HUGE} {{ y = Expand(x, s) }}"),
        "--limit tensor_bytes=",
    ),
}
# A pair that is proved needs no run, so the second model is one that cannot be.
OTHERS = {
    "declared": "g (float[1000000,1000000] x) => (float[A,B] y) { y = Abs(x) }",
    "filled": f"g () => (float[A,B] y) {HUGE} {{ t = ConstantOfShape(s)  y = Exp(t) }}",
    "expanded": f"g (float x) => (float[A,B] y) {HUGE} {{ t = Expand(x, s)  y = Exp(t) }}",
}
LINES = {
    (name, command): f"{command} {name}.onnx {f'{name}-other.onnx' * (command == 'compare')}"
    + " --limit loop_iterations=2000" * (name in ("endless", "unending"))
    for name in FILES
    for command in ("check", "compare", "run")
}


@pytest.fixture(scope="module")
def endings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("refusals") / "models"
    folder.mkdir()
    np.float32([3, 4]).tofile(folder.parent / "weights")
    for name, (content, _) in FILES.items():
        (folder / f"{name}.onnx").write_bytes(content)
        other = OTHERS.get(name, "g (float x) => (float y) { y = Abs(x) }")
        (folder / f"{name}-other.onnx").write_bytes(binary(other))
    command = [sys.executable, "-c", CAPPED, *LINES.values()]
    done = subprocess.run(command, cwd=folder, capture_output=True, check=True, timeout=300)
    return dict(zip(LINES, json.loads(done.stdout), strict=True))


def test_each_is_refused_with_its_cause(endings):
    wrong = {
        (name, command): (code, output)
        for (name, command), (code, output) in endings.items()
        if code != 2 or FILES[name][1] not in output
    }
    assert not wrong

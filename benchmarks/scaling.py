"""How whole commands grow with the model: the CPU time and peak memory of the main process.

`python -m benchmarks.scaling [nodes] [iterations] [size] [large]` runs those parts, or all four.
`large` writes a model of over 2 GB, and needs 10 GB of temporary files.
"""

import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import psutil

# The clock starts after the imports, which would flatter every ratio.
MEASURED = """
import atexit, os, time
import onnx_assay.cli.reporting
from onnx_assay.cli import main
def peak():
    return next(int(x.split()[1]) for x in open("/proc/self/status") if "VmHWM" in x) / 1024
start = time.process_time()
atexit.register(lambda: os.write(2, f"\\nused {time.process_time() - start} {peak()}".encode()))
main()
"""
HEADER = '<ir_version: 10, opset_import: ["": 18]>'
LAYERS, WIDTH = 36, 4096


@dataclass(frozen=True)
class Cost:
    verdict: str
    seconds: float
    peak: float
    """In MB, as are the next two, which are sampled and leave out mapped files."""
    own: float
    worker: float


def measured(*arguments: object) -> Cost:
    command = [sys.executable, "-c", MEASURED, *map(str, arguments)]
    own = worker = 0.0
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen(command, stdout=output, stderr=subprocess.STDOUT)
        watched = psutil.Process(process.pid)
        while process.poll() is None:
            with suppress(psutil.Error, subprocess.TimeoutExpired):
                own = max(own, _unmapped(watched))
                worker = max([worker, *map(_unmapped, watched.children())])
                process.wait(0.2)
        output.seek(0)
        text = output.read()
    if "Traceback" in text or process.returncode == 2:
        sys.exit(text)
    verdict = re.search(r"\b(proved|same|differs|failed|unsupported|inconclusive)\b", text)
    seconds, peak = map(float, text.rpartition("used ")[2].split())
    return Cost(verdict[1] if verdict else "written", seconds, peak, own, worker)


def _unmapped(process: psutil.Process) -> float:
    memory = process.memory_info()
    return (memory.rss - memory.shared) / 2**20


def chain(count: int, last: str) -> str:
    nodes = (f"v{n + 1} = {('Neg', 'Abs', 'Transpose')[n % 3]}(v{n})" for n in range(count - 1))
    body = "\n".join([*nodes, last.format(x=f"v{count - 1}")])
    return f"g (float[4,4] v0) => (float[4,4] y) {{ {body} }}"


def loop(count: int, last: str) -> str:
    return f"""g (float[4] x) => (float[{count},4] y) <int64 n = {{{count}}}, bool on = {{1}}> {{
        end, rows = Loop(n, on, x) <body = b (int64 i, bool go, float[4] a)
            => (bool more, float[4] c, float[4] row) {{
            more = Identity(go)  c = Neg(a)  row = Mul(c, x) }}>
        {last.format(x="rows")} }}"""


def wide(count: int, last: str) -> str:
    return f"""g (float[{count // 100},100] x) => (float[{count // 100},100] y) {{
        a = Mul(x, x)  b = Softmax(a)  c = Add(b, x)  {last.format(x="c")} }}"""


def tenfold(folder: Path, title: str, text: Callable[[int, str], str], count: int) -> None:
    """`compare` gets one pair that is proved, and one that has to be run."""
    names = model, renamed, rewritten = [folder / f"{name}.onnx" for name in "abc"]
    endings = ["y = Relu({x})", "t = Identity({x})  y = Relu(t)"]
    endings.append("t = Sign({x})  u = Relu(t)  y = Mul(u, {x})")
    lines = [
        ["check", model, "--trials", 1],
        ["compare", model, renamed, "--trials", 1],
        ["compare", model, rewritten, "--trials", 1],
        ["inline", model, "-o", folder / "flat.onnx"],
    ]
    costs = []
    for size in (count, 10 * count):
        for name, ending in zip(names, endings, strict=True):
            onnx.save(onnx.parser.parse_model(f"{HEADER} {text(size, ending)}"), name)
        costs.append([measured(*line) for line in lines])
    print(f"{count:,} and {10 * count:,} {title}")
    for line, small, big in zip(lines, *costs, strict=True):
        print(
            f"  {line[0]:8}{big.verdict:13}{small.seconds:7.2f}{big.seconds:8.2f} s"
            f"{big.seconds / small.seconds:6.1f}×{small.peak:7.0f}{big.peak:6.0f} MB"
            f"{big.peak / small.peak:6.1f}×",
            flush=True,
        )


def write_large(folder: Path) -> None:
    """Dense layers, and the same followed by nodes that one of ONNX Runtime's fusions spoils."""
    generator, weights = np.random.default_rng(0), []
    with (folder / "weights").open("wb") as file:
        for layer in range(LAYERS):
            values = (generator.random((WIDTH, WIDTH), np.float32) - 0.5) * (12 / WIDTH) ** 0.5
            tensor = onnx.TensorProto(name=f"w{layer}", data_type=1, dims=values.shape)
            tensor.data_location = onnx.TensorProto.EXTERNAL
            entries = {"location": "weights", "offset": file.tell(), "length": values.nbytes}
            for key, value in entries.items():
                tensor.external_data.add(key=key, value=str(value))
            values.tofile(file)
            weights.append(tensor)
    layers = "\n".join(f"v{n + 1} = MatMul(v{n}, w{n})" for n in range(LAYERS))
    endings = {
        "plain": f"y = Relu(v{LAYERS})",
        "renamed": f"t = Identity(v{LAYERS})  y = Relu(t)",
        "spoilt": f"""r = Relu(v{LAYERS})  k = Constant<value_ints = [8]>()
            z = Constant<value_ints = [0]>()  o = Constant<value_ints = [1]>()
            row = Slice(r, z, k, o)  b = Squeeze(row, z)  t = Transpose(a)  y = MatMul(t, b)""",
    }
    for name, ending in endings.items():
        more, shape = (", float[8,8] a", "8") if name == "spoilt" else ("", f"1,{WIDTH}")
        text = f"g (float[1,{WIDTH}] v0{more}) => (float[{shape}] y) {{ {layers} {ending} }}"
        model = onnx.parser.parse_model(f"{HEADER} {text}")
        model.graph.initializer.extend(weights)
        (folder / f"{name}.onnx").write_bytes(model.SerializeToString())


def large(folder: Path) -> None:
    write_large(folder)
    plain, renamed, spoilt = (folder / f"{name}.onnx" for name in ("plain", "renamed", "spoilt"))
    lines = {
        "check": ["check", plain],
        "compare": ["compare", plain, renamed],
        "apply": ["apply", renamed, "--with", "onnxscript", "-o", folder / "out.onnx"],
        "diagnosis": ["check", spoilt, "--repro", folder / "findings"],
    }
    print(f"{(folder / 'weights').stat().st_size / 2**20:.0f} MB of weights")
    for title, line in lines.items():
        cost = measured(*line, "--trials", 1)
        print(
            f"  {title:10}{cost.verdict:13}{cost.seconds:6.1f} s{cost.own:6.0f} MB unmapped,"
            f" and {cost.worker:.0f} MB in the tool's worker",
            flush=True,
        )
    print("  reproducers:", *(path.name for path in (folder / "findings").glob("*")))


PARTS = {
    "nodes": lambda folder: tenfold(folder, "nodes", chain, 10_000),
    "iterations": lambda folder: tenfold(folder, "iterations", loop, 2_000),
    "size": lambda folder: tenfold(folder, "elements", wide, 1_000_000),
    "large": large,
}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        with tempfile.TemporaryDirectory() as scratch:
            PARTS[part](Path(scratch))

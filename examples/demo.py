"""One model that ONNX Runtime computes rightly, and one that it does not: `make demo`."""

import subprocess
import sys
import tempfile
from pathlib import Path

HEADER = '<ir_version: 10, opset_import: ["" : 18]>\n'
ATTENTION = """attention (float[batch,length,8] x) => (float[batch,length,8] y)
<float root = {2.828427}>
{
    keys = Transpose<perm = [0,2,1]>(x)
    products = MatMul(x, keys)
    scores = Div(products, root)
    shares = Softmax(scores)
    y = MatMul(shares, x)
}
"""
PROJECTION = """projection (float[4,3] a, float[4] b) => (float[3] y)
{
    r = Relu(a)
    t = Transpose(r)
    p = MatMul(t, b)
    y = Tanh(p)
}
"""


def main() -> int:
    codes = []
    with tempfile.TemporaryDirectory() as folder:
        for name, text in (("attention.onnxtxt", ATTENTION), ("projection.onnxtxt", PROJECTION)):
            Path(folder, name).write_text(HEADER + text)
            print(f"\n{text}\n$ onnx-assay check {name}", flush=True)
            command = [sys.executable, "-m", "onnx_assay", "check", name]
            codes.append(subprocess.run(command, cwd=folder, check=False).returncode)
    if codes[1] == 0:
        print("\nThis release of ONNX Runtime has mended the defect that 1.32.0 has.")
    return 0 if codes[0] == 0 and codes[1] in (0, 1) else 1


if __name__ == "__main__":
    sys.exit(main())

"""Graphs on which correct runtimes stray far from the exact value, with inputs that make them."""

from dataclasses import dataclass

import numpy as np
from onnx import helper, numpy_helper, parser


@dataclass(frozen=True)
class Graph:
    name: str
    body: str
    inputs: dict
    constants: dict
    output: str
    too_coarse: bool
    """Rounding really can move the result by a quarter of its size."""

    @property
    def model(self):
        model = parser.parse_model(
            f'<ir_version: 10, opset_import: ["": 20]> g () => ({self.output}[] y) {{{self.body}}}'
        )
        for name, value in self.inputs.items():
            kind = helper.np_dtype_to_tensor_dtype(value.dtype)
            model.graph.input.append(helper.make_tensor_value_info(name, kind, value.shape))
        for name, value in self.constants.items():
            model.graph.initializer.append(numpy_helper.from_array(value, name))
        return model


def graphs(seed):
    rng, found = np.random.default_rng(seed), []

    def normal(*shape):
        return rng.standard_normal(shape)

    def add(name, body, constants=None, *, kind="float", out=None, coarse=False, **inputs):
        dtype = {"float": np.float32, "float16": np.float16, "double": np.float64}[kind]

        def typed(values):
            arrays = {key: np.asarray(value) for key, value in values.items()}
            return {k: a.astype(dtype) if a.dtype.kind == "f" else a for k, a in arrays.items()}

        found.append(Graph(name, body, typed(inputs), typed(constants or {}), out or kind, coarse))

    last = {"axes": [-1]}
    total = "y = ReduceSum(x, axes)"
    half = normal(4, 10_000) * 100
    add("sum that cancels", total, last, x=rng.permuted(np.hstack([half, -half]), axis=1) + 1e-2)
    add("sum that cancels wholly", total, last, x=np.hstack([half, -half]) * 1e3, coarse=True)
    add("sorted sum", total, last, x=np.sort(normal(4, 50_000), axis=1))
    add("constant sum", total, last, x=np.full((4, 100_000), 0.1) * (1 + rng.random((4, 1))))
    add(
        "constant sum down columns",
        "y = ReduceSum(x, axes)",
        {"axes": [0]},
        x=np.full((60_000, 4), 0.1 + rng.random()),
    )
    add(
        "constant mean",
        "y = ReduceMean(x, axes)",
        last,
        x=np.full((2, 200_000), 1.1 + rng.random()),
    )
    add(
        "sum of all magnitudes",
        total,
        last,
        x=normal(8, 2000) * 10 ** rng.uniform(-6, 6, (8, 2000)),
    )
    add(
        "running sum",
        "y = CumSum(x, axis)",
        {"axis": np.int64(1)},
        x=np.full((2, 30_000), 0.1 + rng.random()),
    )
    add(
        "global pool of a constant",
        "y = GlobalAveragePool(x)",
        x=np.full((1, 3, 200, 200), 0.3 + rng.random()),
    )
    add("double sum", total, last, kind="double", x=np.sort(normal(4, 50_000), axis=1))

    product = "y = MatMul(x, w)"
    add("long dot", product, {"w": normal(64_000, 8)}, x=normal(4, 64_000))
    add("long positive dot", product, {"w": rng.random((64_000, 8))}, x=rng.random((4, 64_000)))
    add(
        "long constant dot",
        product,
        {"w": np.full((64_000, 2), 0.3)},
        x=np.full((1, 64_000), 0.7 + rng.random()),
    )
    add("long sorted dot", product, {"w": np.ones((64_000, 2))}, x=np.sort(normal(2, 64_000)))
    add(
        "huge bias",
        "y = Gemm(x, w, b)",
        {"w": normal(512, 32), "b": normal(32) * 1e6},
        x=normal(8, 512),
    )
    add(
        "huge bias taken off again",
        "t = Gemm(x, w, b) y = Sub(t, b)",
        {"w": normal(512, 32), "b": normal(32) * 1e4},
        x=normal(8, 512),
    )
    add(
        "convolution with a huge bias",
        "y = Conv<pads=[1,1,1,1]>(x, w, b)",
        {"w": normal(16, 32, 3, 3), "b": normal(16) * 1e5},
        x=normal(1, 32, 12, 12),
    )
    edges = normal(16, 16, 3, 3)
    add(
        "edges of a flat image",
        "y = Conv(x, w)",
        {"w": edges - edges.mean((2, 3), keepdims=True)},
        x=100 + normal(1, 16, 12, 12),
    )
    statistics = {"s": normal(16), "b": normal(16), "m": 1000 + normal(16), "v": 1 + rng.random(16)}
    add(
        "batch norm with a huge mean",
        "y = BatchNormalization(x, s, b, m, v)",
        statistics,
        x=1000 + normal(2, 16, 8, 8),
    )
    add(
        "shift and then scale",
        "d = Sub(x, m) y = Mul(d, s)",
        {"m": 5 + normal(16, 1, 1), "s": normal(16, 1, 1)},
        x=5 + normal(2, 16, 32, 32),
    )

    softmax, masked = "y = Softmax(x)", "t = Add(x, mask) y = Softmax(t)"
    scores = "t = MatMul(x, w) y = Softmax(t)"
    add("softmax of huge logits", softmax, x=normal(16, 100) * 1e4)
    add("softmax of a huge offset", softmax, x=normal(16, 100) + 1e6)
    add("softmax of a huge dot", scores, {"w": normal(256, 64) * 30}, x=normal(64, 256) * 30)
    add("long softmax", softmax, x=normal(2, 50_000))
    add("long flat softmax", softmax, x=normal(2, 50_000) * 1e-3)
    some = rng.random((16, 20)) < 0.3
    rows = np.where(np.arange(16)[:, None] == 3, True, some)
    for fill in (-1e4, -1e9, -3.4e38):
        add(f"softmax masked by {fill:g}", masked, x=normal(16, 20), mask=some * fill)
        add(f"softmax wholly masked by {fill:g}", masked, x=normal(16, 20), mask=rows * fill)
    add("log-softmax of huge logits", "y = LogSoftmax(x)", x=normal(16, 100) * 100)
    add("log of softmax", "p = Softmax(x) y = Log(p)", x=normal(16, 100) * 20)

    norm = {"s": 1 + normal(256) / 4, "b": normal(256)}
    fused = "y = LayerNormalization(x, s, b)"
    parts = (
        "m = ReduceMean(x, axes) d = Sub(x, m) q = Pow(d, two) v = ReduceMean(q, axes) "
        "e = Add(v, eps) r = Sqrt(e) n = Div(d, r) t = Mul(n, s) y = Add(t, b)"
    )
    pieces = {**norm, **last, "two": 2.0, "eps": 1e-5}
    add("layer norm of a nearly constant row", fused, norm, x=10 + normal(8, 256) * 1e-2)
    add("layer norm of a constant row", fused, norm, x=np.full((8, 256), 1.0) * normal(8, 1))
    add("layer norm in parts of a nearly constant row", parts, pieces, x=10 + normal(8, 256) * 1e-2)
    add("layer norm of tiny values", fused, norm, x=normal(8, 256) * 1e-6)

    tails = np.linspace(-30, 30, 2001) + rng.random() / 100
    for op in (
        "Sigmoid",
        "Tanh",
        "Gelu",
        'Gelu<approximate="tanh">',
        "Erf",
        "Softplus",
        "Mish",
        "Elu",
    ):
        add(f"tails of {op}", f"y = {op}(x)", x=tails)
    add("far tail of sigmoid alone", "y = Sigmoid(x)", x=-20 - 10 * rng.random(64), coarse=True)
    add("tanh near zero", "y = Tanh(x)", x=normal(256) * 1e-3)
    add("sum of sigmoids", "s = Sigmoid(x) y = ReduceSum(s, axes)", last, x=normal(4, 20_000) - 8)
    add(
        "gelu in parts",
        "a = Div(x, root) e = Erf(a) p = Add(e, one) m = Mul(x, p) y = Mul(m, half)",
        {"root": 2**0.5, "one": 1.0, "half": 0.5},
        x=tails,
    )
    add("sine of large angles", "y = Sin(x)", x=normal(512) * 100)
    add("logarithm near one", "y = Log(x)", x=1 + normal(512) * 1e-3)
    add("wide exponential", "y = Exp(x)", x=np.linspace(-120, 100, 1001) + rng.random() / 10)

    wide = normal(256) * 10 ** rng.uniform(0, 25, 256)
    add("overflow on the way", "q = Mul(x, x) y = Sqrt(q)", x=wide)
    add("underflow on the way", "q = Mul(x, x) y = Sqrt(q)", x=1 / wide)
    add(
        "norm that overflows",
        "y = ReduceL2(x, axes)",
        last,
        x=normal(64, 8) * 10 ** rng.uniform(0, 22, (64, 1)),
    )
    add(
        "naive sigmoid",
        "n = Neg(x) e = Exp(n) d = Add(e, one) y = Div(one, d)",
        {"one": 1.0},
        x=tails * 5,
    )
    add("log-sum-exp", "y = ReduceLogSumExp(x, axes)", last, x=normal(32, 16) * 20)
    add(
        "subnormal products",
        "y = Mul(x, k)",
        {"k": 1e-20},
        x=normal(512) * 10 ** rng.uniform(-25, -10, 512),
    )
    add(
        "subnormal inputs",
        "y = Mul(x, k)",
        {"k": 1e30},
        x=normal(512) * 10 ** rng.uniform(-44, -30, 512),
    )
    add(
        "subnormal dot",
        product,
        {"w": normal(64, 8) * 1e-20},
        x=normal(16, 64) * 10 ** rng.uniform(-22, -12, (16, 1)),
    )

    short = {"kind": "float16"}
    add("float16 dot", product, {"w": normal(2048, 16)}, x=normal(8, 2048), **short)
    add(
        "float16 chain",
        "a = Mul(x, x) b = Add(a, x) c = Tanh(b) y = Mul(c, x)",
        x=normal(512),
        **short,
    )
    add("float16 softmax", softmax, x=normal(8, 100) * 4, **short)
    add("float16 layer norm", fused, norm, x=3 + normal(8, 256), **short)
    add("float16 overflow on the way", "q = Mul(x, x) y = Sqrt(q)", x=normal(256) * 150, **short)
    add(
        "float16 underflow on the way",
        "q = Mul(x, x) y = Sqrt(q)",
        x=normal(256) * 10 ** rng.uniform(-5, 0, 256),
        **short,
    )
    add("float16 mean", "y = ReduceMean(x, axes)", last, x=1 + normal(4, 4096), **short)

    # Tenths are not floats, so these dots land a hair to either side of their ties.
    tenths, digits = {"w": rng.integers(-9, 10, (40, 24)) / 10}, rng.integers(-3, 4, (64, 40)) * 1.0
    dot = "t = MatMul(x, w) "
    add("floor after a dot", dot + "y = Floor(t)", {"w": tenths["w"] * 7}, x=digits * 3)
    add("round after a dot", dot + "y = Round(t)", {"w": tenths["w"] * 7}, x=digits * 3)
    add("integer cast after a dot", dot + "y = Cast<to=6>(t)", tenths, x=digits, out="int32")
    add(
        "compare after a dot",
        dot + "y = Greater(t, level)",
        {**tenths, "level": 0.5},
        x=digits,
        out="bool",
    )
    add(
        "equal after a dot",
        dot + "y = Equal(t, level)",
        {**tenths, "level": 0.5},
        x=digits,
        out="bool",
    )
    add(
        "arg-max after a dot",
        dot + "y = ArgMax<axis=1>(t)",
        tenths,
        x=np.vstack([digits, rng.integers(-1, 2, (400, 40))]),
        out="int64",
    )
    add("top-k after a dot", dot + "v, y = TopK(t, k)", {**tenths, "k": [5]}, x=digits, out="int64")
    add(
        "lookup by arg-max",
        dot + "i = ArgMax<axis=1, keepdims=0>(t) y = Gather(table, i)",
        {**tenths, "table": normal(24, 50)},
        x=rng.integers(-1, 2, (400, 40)) * 1.0,
    )
    add(
        "quantise after a dot",
        dot + "y = QuantizeLinear(t, scale, zero)",
        {**tenths, "scale": 0.2, "zero": np.uint8(128)},
        x=digits,
        out="uint8",
    )
    return found

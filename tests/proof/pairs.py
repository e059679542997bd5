"""Pairs that no rewrite joins. Each has a near miss: the second form with one piece replaced.

`[1,2]` in a body is an int64 constant, `@0.5` a float and `@3i` an int64 scalar.
"""

import re

import numpy as np

from onnx_assay import models

SHAPES = {"w": (4, 6), "b": (6,), "g": (4,), "h": (4,), "k": (3, 4, 1, 1), "f": (3, 4, 2, 2)}


def constants():
    random = np.random.default_rng(0)
    found = {name: random.uniform(0.2, 1.5, size).astype("f") for name, size in SHAPES.items()}
    w, b, g, k = (found[name] for name in "wbgk")
    found |= {"wt": w.T, "w0": w[:, :3], "w1": w[:, 3:], "b0": b[:3], "b1": b[3:]}
    return found | {"km": k[:, :, 0, 0].T, "gw": g[:, None] * w, "wb": w * b}


def built(inputs, body, output="float[] y"):
    stored = {}

    def named(kind, text):
        return stored.setdefault((kind, text), f"c{len(stored)}")

    body = re.sub(r"@(-?\d+)i", lambda x: named("int64", x[1]), body)
    body = re.sub(r"@(-?(?:inf|[\d.e]+))", lambda x: named("float", x[1]), body)
    body = re.sub(
        r"(?<=[ (])\[([-\d,]+)\](?=[,)])",
        lambda x: named(f"int64[{x[1].count(',') + 1}]", x[1]),
        body,
    )
    for name, x in constants().items():
        if re.search(rf"[ (]{name}[,)]", body):
            stored[f"float{list(x.shape)}", ",".join(map(str, x.ravel().tolist()))] = name
    texts = ", ".join(f"{kind} {name} = {{{text}}}" for (kind, text), name in stored.items())
    header = '<ir_version: 10, opset_import: ["": 23, "com.microsoft": 1]>'
    return models.load(f"{header} g ({inputs}) => ({output}) <{texts}> {{ {body} }}")


def branches(then, otherwise, result="y"):
    return f"""{result} = If(c) <then_branch = a () => (float[] p) {{ {then} }},
        else_branch = b () => (float[] q) {{ {otherwise} }}>"""


def loop(trips, step):
    return f"""y = Loop({trips}, , x) <body = l (int64 i, bool on, float[N,4] v)
        => (bool go, float[N,4] u) {{ go = Identity(on) {step} }}>"""


def scan(step, results="y, all", row="Identity(u)"):
    return f"""{results} = Scan<num_scan_inputs=1, body = l (float[4] v, float[4] row)
        => (float[4] u, float[4] o) {{ {step} o = {row} }}>(s, x)"""


X, XZ = "float[N,4] x", "float[N,4] x, float[N,4] z"
CUBE, IMAGE = "float[N,S,4] x", "float[N,4,H,W] x"
INTS, BOOLS = "int32[N] m, int32[N] n", "bool[N] p, bool[N] q, bool[N] r"
HEADS = "float[N,2,S,4] x, float[N,2,S,4] z, float[N,2,S,4] v"
SCORES = 's = Einsum<equation="bhid,bhjd->bhij">(x, z) t = Mul(s, @0.5) '
ATTENDED = " u = Add(t, m) p = Softmax(u) y = MatMul(p, v)"
AHEAD = """n = Shape<start=2, end=3>(x) d = Squeeze(n, [0]) r = Range(@0i, d, @1i)
    e = Unsqueeze(r, [1]) a = Sub(r, e) """
POOL = "MaxPool<kernel_shape=[3,3], pads=[1,1,1,1], strides=[2,2]>"
AS_FLOAT = " y = Cast<to=1>(e)"

# By name: the inputs, two forms, and a piece of the second with what makes it wrong.
PAIRS = {
    "split and join": (
        X,
        "y = Exp(x)",
        "p, q = Split<axis=1, num_outputs=2>(x) r = Exp(p) s = Exp(q) y = Concat<axis=1>(r, s)",
        ("(r, s)", "(s, r)"),
    ),
    "slice of a concat": (
        "float[N,4] x, float[M,4] z",
        "t = Concat<axis=0>(x, z) y = Slice(t, [1], [3], [1])",
        "p = Slice(x, [1], [3], [1]) q = Slice(z, [1], [3], [1]) y = Concat<axis=0>(p, q)",
        ("(p, q)", "(q, p)"),
    ),
    "tile": (X, "y = Tile(x, [2,1])", "y = Concat<axis=0>(x, x)", ("=0", "=1")),
    "tile by expanding": (
        X,
        "y = Tile(x, [1,3])",
        "t = Unsqueeze(x, [1]) u = Expand(t, [1,3,1]) y = Reshape(u, [-1,12])",
        ("[1]) u = Expand(t, [1,3,1]", "[2]) u = Expand(t, [1,1,3]"),
    ),
    "pad by joining": (
        "float[2,4] x",
        "y = Pad(x, [0,1,0,0], @2)",
        "t = Expand(@2, [2,1]) y = Concat<axis=1>(t, x)",
        ("(t, x)", "(x, t)"),
    ),
    "pad that is cut off": (
        X,
        "y = Neg(x)",
        "t = Pad(x, [0,2,0,1]) u = Neg(t) y = Slice(u, [2], [6], [1])",
        ("[2], [6]", "[1], [5]"),
    ),
    "pad through a function": (
        X,
        "t = Pad(x, [1,0,0,1]) y = Relu(t)",
        "t = Relu(x) y = Pad(t, [1,0,0,1], @0)",
        ("@0", "@1"),
    ),
    "gather that reverses": (
        X,
        "y = Slice(x, [-1], [-9], [1], [-1])",
        "y = Gather<axis=1>(x, [3,2,1,0])",
        ("2,1,0", "1,2,0"),
    ),
    "two gathers": (
        X,
        "t = Gather<axis=1>(x, [2,0,-1]) y = Gather<axis=1>(t, [2,2,0])",
        "y = Gather<axis=1>(x, [3,3,2])",
        ("3,2]", "3,0]"),
    ),
    "shuffle as a gather": (
        "float[N,6] x",
        "t = Reshape(x, [0,2,3]) u = Transpose<perm=[0,2,1]>(t) y = Reshape(u, [0,6])",
        "y = Gather<axis=1>(x, [0,3,1,4,2,5])",
        ("0,3,1,4,2,5", "0,2,4,1,3,5"),
    ),
    "reshape and transpose swapped": (
        CUBE,
        "t = Reshape(x, [0,0,2,2]) y = Transpose<perm=[2,3,0,1]>(t)",
        """t = Transpose<perm=[2,0,1]>(x) s = Shape<end=2>(x) e = Concat<axis=0>([2,2], s)
        u = Reshape(t, e) y = Transpose<perm=[0,1,2,3]>(u)""",
        ("0,1,2,3", "1,0,2,3"),
    ),
    "flattened symbolic axes": (
        CUBE,
        "t = Slice(x, [1], [3], [2]) y = Reshape(t, [-1,2])",
        "t = Reshape(x, [-1,4]) y = Slice(t, [1], [3], [1])",
        ("[1], [3]", "[0], [2]"),
    ),
    "depth to space and back": (
        IMAGE,
        "y = Sin(x)",
        't = DepthToSpace<blocksize=2, mode="DCR">(x) u = Sin(t) y = SpaceToDepth<blocksize=2>(u)',
        ("SpaceToDepth<blocksize=2>(u)", "Reshape(u, [0,4,-1,1])"),
    ),
    "gather through a function": (
        "float[5,4] x, int64[N] n",
        "t = Tanh(x) y = Gather(t, n)",
        "t = Gather(x, n) y = Tanh(t)",
        ("Tanh", "Erf"),
    ),
    "transposed product": (
        "float[N,4] x, float[4,M] z",
        "t = MatMul(x, z) y = Transpose(t)",
        "y = Gemm<transA=1, transB=1, alpha=1.0>(z, x)",
        ("1.0", "1.001"),
    ),
    "einsum": (
        "float[N,S,4] x, float[N,S,4] z",
        "t = Transpose<perm=[0,2,1]>(z) y = MatMul(x, t)",
        'y = Einsum<equation="bjd,bid->bij">(z, x)',
        ("(z, x)", "(x, z)"),
    ),
    "sum of products": (
        XZ,
        'y = Einsum<equation="nd,nd->n">(x, z)',
        "t = Mul(x, z) y = ReduceSum<keepdims=0>(t, [1])",
        ("x, z", "x, x"),
    ),
    "outer product": (
        "float[N] x, float[M] z",
        'y = Einsum<equation="i,j->ij">(x, z)',
        "t = Unsqueeze(x, [1]) y = Mul(t, z)",
        ("Mul", "Add"),
    ),
    "convolution of one pixel": (
        IMAGE,
        "y = Conv(x, k)",
        "t = Transpose<perm=[0,2,3,1]>(x) u = MatMul(t, km) y = Transpose<perm=[0,3,1,2]>(u)",
        ("0,3,1,2", "0,3,2,1"),
    ),
    "convolution of the whole image": (
        "float[N,4,2,2] x",
        "t = Conv(x, f) y = Flatten(t)",
        "t = Flatten(x) u = Flatten(f) y = Gemm<transB=1>(t, u)",
        ("t = Flatten(x)", "s = Transpose<perm=[0,1,3,2]>(x) t = Flatten(s)"),
    ),
    "strided convolution": (
        IMAGE,
        "y = Conv<strides=[2,2]>(x, k)",
        "t = Slice(x, [0,0], [2147483647,2147483647], [2,3], [2,2]) y = Conv(t, k)",
        ("[0,0]", "[0,1]"),
    ),
    "merged projections": (
        CUBE,
        """p = MatMul(x, w0) q = MatMul(x, w1) r = Add(p, b0) s = Add(q, b1)
        y = Concat<axis=2>(r, s)""",
        "t = MatMul(x, w) y = Add(t, b)",
        ("Add", "Sub"),
    ),
    "product of joined inputs": (
        "float[N,2] x, float[N,2] z",
        "t = Concat<axis=1>(x, z) u = MatMul(t, w) y = Add(u, b)",
        """v = Slice(w, [0], [2]) s = Slice(w, [2], [4]) p = Gemm(x, v, b) q = MatMul(z, s)
        y = Add(p, q)""",
        ("[0], [2]", "[1], [3]"),
    ),
    "sum in parts": (
        "float[N,S] x, float[N,M] z",
        "t = Concat<axis=1>(x, z) y = ReduceSum(t, [1])",
        "p = ReduceSum(x, [1]) q = ReduceSum(z, [1]) y = Add(q, p)",
        ("q, p", "q, q"),
    ),
    "parts of a sum": (
        "float[N,3] x, float[N,5] z",
        "p = ReduceSum(x, [1]) q = ReduceSum(z, [1]) y = Add(q, p)",
        "t = Concat<axis=1>(x, z) y = ReduceSum(t, [1])",
        ("x, z", "x, x"),
    ),
    "two products of a longer tensor": (
        CUBE,
        "t = ReduceProd(x, [1]) y = ReduceProd(t, [0])",
        "r = Concat<axis=2>(x, x) s = ReduceProd(r, [1]) t = ReduceProd(s, [0])"
        " y = Slice(t, [4], [8], [2])",
        ("[4], [8]", "[3], [7]"),
    ),
    "sigmoid": (
        X,
        "s = Sigmoid(x) y = Mul(x, s)",
        "n = Neg(x) e = Exp(n) d = Add(e, @1) y = Div(x, d)",
        ("Neg", "Abs"),
    ),
    "scale behind a transpose": (
        X,
        "t = Transpose(x) u = MatMul(wt, t) v = Transpose(u) y = Mul(v, b)",
        "y = MatMul(x, wb)",
        ("wb", "gw"),
    ),
    "two sums": (
        CUBE,
        "t = ReduceSum<keepdims=0>(x, [2]) y = ReduceSum<keepdims=0>(t, [0])",
        "y = ReduceSum<keepdims=0>(x, [0,2])",
        ("ReduceSum", "ReduceMean"),
    ),
    "mean of an image": (
        "float[N,4,3,5] x",
        "y = AveragePool<kernel_shape=[3,5]>(x)",
        "y = ReduceMean(x, [2,3])",
        ("ReduceMean", "ReduceSum"),
    ),
    "bias and residual in another order": (
        "float[N,4] x, float[N,6] z",
        "t = MatMul(x, w) u = Add(t, b) y = Add(u, z)",
        "t = MatMul(x, w) u = Add(t, z) y = Add(u, b)",
        ("Add(t", "Sub(t"),
    ),
    "common factor": (
        XZ,
        "p = Mul(x, @0.3) q = Mul(z, @0.3) y = Sub(p, q)",
        "t = Sub(x, z) y = Mul(t, @0.3)",
        ("x, z", "z, x"),
    ),
    "negated difference": (XZ, "t = Sub(x, z) y = Neg(t)", "y = Sub(z, x)", ("z, x", "x, z")),
    "reciprocal": (XZ, "t = Reciprocal(z) y = Mul(x, t)", "y = Div(x, z)", ("x, z", "z, x")),
    "cube": (X, "y = Pow(x, @3)", "t = Mul(x, x) y = Mul(t, x)", ("t, x", "t, t")),
    "De Morgan": (
        BOOLS,
        "t = And(p, q) e = Not(t)" + AS_FLOAT,
        "s = Not(p) t = Not(q) e = Or(s, t)" + AS_FLOAT,
        ("Or", "Xor"),
    ),
    "distributed and": (
        BOOLS,
        "t = Or(q, r) e = And(p, t)" + AS_FLOAT,
        "s = And(p, q) t = And(p, r) e = Or(s, t)" + AS_FLOAT,
        ("And(p, r)", "And(q, r)"),
    ),
    "less or equal": (
        XZ,
        "e = LessOrEqual(x, z)" + AS_FLOAT,
        "s = Greater(z, x) t = Equal(x, z) e = Or(s, t)" + AS_FLOAT,
        ("s = Greater(z, x)", "r = GreaterOrEqual(x, z) s = Not(r)"),
    ),
    "nested selections": (
        f"{XZ}, bool[N,4] p, bool[4] q",
        "t = Where(q, x, z) y = Where(p, t, z)",
        "c = And(p, q) y = Where(c, x, z)",
        ("And", "Or"),
    ),
    "function of a selection": (
        f"{XZ}, bool[N,4] c",
        "p = Exp(x) q = Exp(z) y = Where(c, p, q)",
        "t = Where(c, x, z) y = Exp(t)",
        ("x, z", "z, x"),
    ),
    "relu twice": (
        X,
        "t = Relu(x) u = Clip(t, @-1, @6) y = Relu(u)",
        "y = Clip(x, @0, @6)",
        ("@0", "@-1"),
    ),
    "minimum by maximum": (
        XZ,
        "p = Neg(x) q = Neg(z) t = Max(p, q) y = Neg(t)",
        "y = Min(x, z)",
        ("Min", "Max"),
    ),
    "maximum in another order": (
        f"{XZ}, float[4] v",
        "t = Max(x, z) y = Max(t, v)",
        "t = Max(v, z) y = Max(x, t)",
        ("Max(v", "Min(v"),
    ),
    "absolute value": (X, "t = Neg(x) y = Max(x, t)", "y = Abs(x)", ("Abs", "Relu")),
    "absolute value by parts": (
        X,
        "t = Neg(x) p = Relu(x) q = Relu(t) y = Add(p, q)",
        "y = Abs(x)",
        ("Abs", "Neg"),
    ),
    "leaky relu": (
        X,
        "y = LeakyRelu<alpha=0.25>(x)",
        "c = Less(x, @0) t = Mul(x, @0.25) y = Where(c, t, x)",
        ("@0)", "@0.01)"),
    ),
    "scale through a relu": (
        X,
        "t = Relu(x) y = Mul(t, @3)",
        "t = Mul(x, @3) y = Relu(t)",
        ("y = Relu(t)", "y = Abs(t)"),
    ),
    "integer polynomial": (
        INTS,
        "s = Add(m, n) d = Sub(m, n) e = Mul(s, d)" + AS_FLOAT,
        "s = Mul(m, m) d = Mul(n, n) e = Sub(s, d)" + AS_FLOAT,
        ("Sub", "Add"),
    ),
    "integer threshold": (
        "int64[N] n",
        "t = Greater(n, @2i) e = Not(t)" + AS_FLOAT,
        "e = Less(n, @3i)" + AS_FLOAT,
        ("@3i", "@2i"),
    ),
    "integer remainder": (
        "int64[N] n",
        "e = Mod<fmod=1>(n, @3i)" + AS_FLOAT,
        "q = Div(n, @3i) t = Mul(q, @3i) e = Sub(n, t)" + AS_FLOAT,
        ("Mul(q, @3i)", "Mul(q, @2i)"),
    ),
    "integer bounds": (
        INTS,
        "e = Add(m, n)" + AS_FLOAT,
        "s = Max(m, n) t = Min(m, n) e = Add(s, t)" + AS_FLOAT,
        ("Min", "Max"),
    ),
    "step out of both branches": (
        f"bool c, {X}",
        branches("s = Exp(x) p = Relu(s)", "t = Neg(x) q = Relu(t)"),
        branches("p = Exp(x)", "q = Neg(x)", "r") + " y = Relu(r)",
        ("q = Neg(x)", "q = Abs(x)"),
    ),
    "step before both branches": (
        f"bool c, {X}",
        branches("s = Sin(x) p = Exp(s)", "t = Sin(x) q = Neg(t)"),
        "s = Sin(x) " + branches("p = Exp(s)", "q = Neg(s)"),
        ("Neg(s)", "Neg(x)"),
    ),
    "branches swapped": (
        f"bool d, {X}",
        "c = Identity(d) " + branches("p = Exp(x)", "q = Neg(x)"),
        "c = Not(d) " + branches("p = Neg(x)", "q = Exp(x)"),
        ("Not", "Identity"),
    ),
    "hoisted invariant": (
        f"int64 n, {XZ}",
        loop("n", "e = Tanh(z) u = Add(v, e)"),
        "t = Tanh(z) " + loop("n", "u = Add(v, t)"),
        ("Tanh(z)", "Tanh(x)"),
    ),
    "induction": (
        f"int64 n, {XZ}",
        loop("n", "d = Sub(v, z) u = Neg(d)"),
        loop("n", "u = Sub(z, v)"),
        ("z, v", "v, z"),
    ),
    "scan by induction": (
        f"float[4] s, {X}",
        scan("p = Neg(v) q = Neg(row) t = Min(p, q) u = Neg(t)"),
        scan("u = Max(row, v)"),
        ("Max", "Min"),
    ),
    "step out of a scan": (
        f"float[4] s, {X}",
        scan("u = Add(v, row)", "last, y", "Tanh(u)"),
        scan("u = Add(row, v)", "last, all") + " y = Tanh(all)",
        ("Add", "Mul"),
    ),
    "step before a scan": (
        f"float[4] s, {X}",
        scan("e = Exp(row) u = Add(v, e)"),
        "d = Exp(x) " + scan("u = Add(v, row)").replace("(s, x)", "(s, d)"),
        ("Exp", "Abs"),
    ),
    "scan with no state": (
        f"float[4] s, {X}",
        scan("u = Identity(v)", "last, y", "Sin(row)"),
        "y = Sin(x)",
        ("Sin", "Cos"),
    ),
    "scan as a loop": (
        f"float[4] s, {X}",
        scan("u = Mul(v, row)"),
        """l = Shape<end=1>(x) n = Squeeze(l, [0]) on = Cast<to=9>(@1i)
        y = Loop(n, on, s) <body = l (int64 i, bool c, float[4] v) => (bool go, float[4] u)
        { go = Identity(c) row = Gather(x, i) u = Mul(v, row) }>""",
        ("Gather(x, i)", "Gather(x, @0i)"),
    ),
    "carried value that nothing reads": (
        f"int64 n, {XZ}",
        """d, y = Loop(n, , z, x) <body = l (int64 i, bool on, float[N,4] a, float[N,4] v)
        => (bool go, float[N,4] e, float[N,4] u) { go = Identity(on) e = Add(a, v) u = Sin(v) }>""",
        loop("n", "u = Sin(v)"),
        (", , x", ", , z"),
    ),
    "bits": (
        INTS,
        "t = BitwiseAnd(m, n) e = BitwiseNot(t)" + AS_FLOAT,
        "s = BitwiseNot(m) t = BitwiseNot(n) e = BitwiseOr(s, t)" + AS_FLOAT,
        ("BitwiseOr", "BitwiseXor"),
    ),
    "unrolled loop": (
        XZ,
        loop("@2i", "t = Tanh(v) u = Add(t, z)"),
        "p = Tanh(x) q = Add(p, z) r = Tanh(q) y = Add(r, z)",
        ("r = Tanh(q)", "r = Identity(q)"),
    ),
    "unrolled scan": (
        "float[4] s, float[2,4] x",
        scan("u = Mul(v, row)"),
        "p = Gather(x, @0i) q = Gather(x, @1i) t = Mul(s, p) y = Mul(t, q)",
        ("@1i", "@0i"),
    ),
    "attention": (
        HEADS,
        "y = Attention(x, z, v)",
        """t = Transpose<perm=[0,1,3,2]>(z) q = Mul(x, @0.5) s = MatMul(q, t) p = Softmax(s)
        y = MatMul(p, v)""",
        ("@0.5", "@0.25"),
    ),
    "causal attention": (
        "float[N,2,3,4] x, float[N,2,3,4] z, float[N,2,3,4] v",
        "y = Attention<is_causal=1>(x, z, v)",
        """s = Einsum<equation="bhid,bhjd->bhij">(x, z) t = Div(s, @2) o = Expand(@1, [3,3])
        l = Trilu<upper=0>(o) c = Cast<to=9>(l) m = Where(c, @0, @-inf) u = Add(t, m)
        p = Softmax(u) y = MatMul(p, v)""",
        ("upper=0", "upper=1"),
    ),
    "causal attention of any length": (
        HEADS,
        SCORES + AHEAD + "c = LessOrEqual(a, @0i) m = Where(c, @0, @-inf)" + ATTENDED,
        "y = Attention<is_causal=1>(x, z, v)",
        ("=1", "=0"),
    ),
    "attention in a window": (
        HEADS,
        SCORES + AHEAD + "o = Abs(a) c = Less(o, @2i) m = Where(c, @0, @-inf)" + ATTENDED,
        AHEAD + "o = Abs(a) c = Less(o, @2i) y = Attention(x, z, v, c)",
        ("@2i", "@3i"),
    ),
    "attention with a finite mask": (
        f"{HEADS}, bool[N,1,1,S] c",
        SCORES + "m = Where(c, @0, @-10000)" + ATTENDED,
        "m = Where(c, @0, @-10000) y = Attention(x, z, v, m)",
        ("@-10000", "@-inf"),
    ),
    "relu through a pool": (
        IMAGE,
        f"t = Relu(x) y = {POOL}(t)",
        f"t = {POOL}(x) y = Relu(t)",
        ("Relu", "Abs"),
    ),
    "scale and curve through a maximum": (
        X,
        "t = Mul(x, g) u = Sigmoid(t) y = ReduceMax(u, [0])",
        "t = ReduceMax(x, [0]) u = Mul(t, g) y = Sigmoid(u)",
        ("Max", "Min"),
    ),
    "falling step through a maximum": (
        X,
        "t = Mul(x, @-3) u = ReduceMax(t, [0]) y = Neg(u)",
        "t = ReduceMin(x, [0]) u = Mul(t, @-3) y = Neg(u)",
        ("Min", "Max"),
    ),
    "hard swish": (
        X,
        "t = Add(x, @3) c = Clip(t, @0, @6) u = Mul(x, c) y = Div(u, @6)",
        "y = HardSwish(x)",
        ("y = HardSwish(x)", "t = HardSigmoid(x) y = Mul(x, t)"),
    ),
    "hard sigmoid": (
        X,
        "y = HardSigmoid<alpha=0.25>(x)",
        "t = Add(x, @2) c = Clip(t, @0, @4) y = Div(c, @4)",
        ("@0, @4", "@0, @4.001"),
    ),
    "tanh gelu with a factor taken out": (
        X,
        """s = Mul(x, @0.044715) c = Mul(s, x) d = Add(c, @1) e = Mul(x, @0.7978845608)
        i = Mul(e, d) t = Tanh(i) u = Add(t, @1) v = Mul(x, @0.5) y = Mul(v, u)""",
        "y = com.microsoft.FastGelu(x)",
        ("FastGelu", "Gelu"),
    ),
    "polynomial": (
        X,
        "c = Pow(x, @3) t = Mul(c, @0.3) y = Add(x, t)",
        "s = Mul(x, x) t = Mul(s, @0.3) u = Add(t, @1) y = Mul(x, u)",
        ("@1", "@1.001"),
    ),
    "mean of means": (
        "float[N,4,3,5] x",
        "t = ReduceMean<keepdims=0>(x, [2]) y = ReduceMean<keepdims=0>(t, [2])",
        "y = ReduceMean<keepdims=0>(x, [2,3])",
        ("Mean", "Sum"),
    ),
    "rotary embedding": (
        "float[N,2,S,4] x, float[N,S,2] c, float[N,S,2] s",
        "y = RotaryEmbedding(x, c, s)",
        """p, q = Split<axis=3, num_outputs=2>(x) n = Neg(q) r = Concat<axis=3>(n, p)
        cc = Concat<axis=2>(c, c) ss = Concat<axis=2>(s, s) cu = Unsqueeze(cc, [1])
        su = Unsqueeze(ss, [1]) u = Mul(x, cu) v = Mul(r, su) y = Add(u, v)""",
        ("(n, p)", "(p, n)"),
    ),
    "root mean square norm": (
        CUBE,
        "y = RMSNormalization<epsilon=0.001>(x, g)",
        """s = Pow(x, @2) m = ReduceMean(s, [-1]) e = Add(m, @0.001) r = Sqrt(e) i = Reciprocal(r)
        t = Mul(x, g) y = Mul(t, i)""",
        ("@0.001", "@0.002"),
    ),
    "tanh gelu": (
        X,
        "y = com.microsoft.FastGelu(x)",
        """s = Mul(x, x) c = Mul(s, x) d = Mul(c, @0.044715) e = Add(x, d) i = Mul(e, @0.7978845608)
        t = Tanh(i) u = Add(t, @1) v = Mul(x, @0.5) y = Mul(v, u)""",
        ("@0.044715", "@0.04472"),
    ),
    "skip norm": (
        "float[N,S,4] x, float[N,S,4] z",
        "t = Add(x, h) u = Add(t, z) y = LayerNormalization<epsilon=0.001>(u, g)",
        "y = com.microsoft.SkipLayerNormalization<epsilon=0.001>(x, z, g, , h)",
        (", , h", ", h"),
    ),
    "softmax on another axis": (
        CUBE,
        "y = Softmax<axis=1>(x)",
        "t = Transpose<perm=[0,2,1]>(x) u = Softmax<axis=2>(t) y = Transpose<perm=[0,2,1]>(u)",
        ("axis=2", "axis=1"),
    ),
    "group norm": (
        "float[N,4,S] x",
        "y = GroupNormalization<num_groups=4>(x, g, h)",
        "y = InstanceNormalization(x, g, h)",
        ("g, h", "h, g"),
    ),
}

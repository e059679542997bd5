"""A decoder of one layer in Optimum's layout, which can be built with a defect."""

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

VOCABULARY, WIDTH, WINDOW, LONGEST = 40, 16, 20, 48
KEY, VALUE = "past_key_values.0.key", "past_key_values.0.value"
_TEXT = f"""<ir_version: 11, opset_import: ["" : 23]>
g (int64[batch,new] input_ids, int64[batch,total] attention_mask, int64[batch,new] position_ids,
   float[batch,1,past,{WIDTH}] "{KEY}", float[batch,1,past,{WIDTH}] "{VALUE}")
=> (float[batch,new,{VOCABULARY}] logits, float[batch,1,total,{WIDTH}] "present.0.key",
    float[batch,1,total,{WIDTH}] "present.0.value")
<int64 zero = {{0}}, int64 one = {{1}}, int64[1] second = {{1}}, int64[2] middle = {{1,2}},
 float low = {{-1e9}}, float scale = {{0.25}}>
{{
    h = Gather(embedding, input_ids)
    heads = Unsqueeze(h, second)
    q0 = MatMul(heads, wq)  k0 = MatMul(heads, wk)  v = MatMul(heads, wv)
    places = Identity(position_ids)
    q = RotaryEmbedding(q0, cosines, sines, places)
    k = RotaryEmbedding(k0, cosines, sines, places)
    "present.0.key" = Concat<axis = 2>("{KEY}", k)
    "present.0.value" = Concat<axis = 2>("{VALUE}", v)
    keys = Transpose<perm = [0,1,3,2]>("present.0.key")
    products = MatMul(q, keys)  scores = Mul(products, scale)
    held = Shape<start = 2, end = 3>("{KEY}")  before = Squeeze(held)
    width = Shape<start = 3>(keys)  after = Squeeze(width)
    columns = Range(zero, after, one)  own = Range(before, after, one)
    rows = Unsqueeze(own, second)
    back = Sub(rows, columns)
    causal = GreaterOrEqual(back, zero)  near = Less(back, window)  band = And(causal, near)
    flags = Cast<to = 9>(attention_mask)  real = Unsqueeze(flags, middle)
    seen = And(band, real)
    masked = Where(seen, scores, low)  shares = Softmax(masked)
    mixed = MatMul(shares, "present.0.value")  flat = Squeeze(mixed, second)
    sum = Add(h, flat)  logits = MatMul(sum, wo)
}}"""


def decoder(*edits, window=WINDOW, base=100.0):
    """`edits` are pairs of old and new text."""
    text, rng = _TEXT, np.random.default_rng(0)
    for old, new in edits:
        assert old in text
        text = text.replace(old, new)
    angles = np.arange(LONGEST)[:, None] * base ** -(np.arange(WIDTH // 2) / (WIDTH // 2))
    weights = {name: rng.standard_normal((WIDTH, WIDTH)) / 3 for name in ("wq", "wk", "wv")}
    weights |= {"embedding": rng.standard_normal((VOCABULARY, WIDTH))}
    weights |= {"wo": rng.standard_normal((WIDTH, VOCABULARY)) / 3}
    weights |= {"cosines": np.cos(angles), "sines": np.sin(angles)}
    proto = onnx.parser.parse_model(text)
    stored = [numpy_helper.from_array(np.float32(x), name) for name, x in weights.items()]
    proto.graph.initializer.extend([*stored, numpy_helper.from_array(np.int64(window), "window")])
    return proto


class Runtime:
    """Runs the model that it was made with, and may change what goes in and what comes out."""

    name = "faulty"

    def __init__(self, proto, before=lambda inputs: {}, after=lambda inputs, outputs: {}):
        source = proto if isinstance(proto, str) else proto.SerializeToString()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        self._session = onnxruntime.InferenceSession(source, options)
        self._before, self._after = before, after

    def run(self, model, inputs):
        names = [output.name for output in self._session.get_outputs()]
        values = self._session.run(None, inputs | self._before(inputs))
        outputs = dict(zip(names, values, strict=True))
        return outputs | self._after(inputs, outputs)

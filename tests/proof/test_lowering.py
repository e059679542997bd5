"""What operators lower to, written out as `show` prints it."""

from onnx_assay.proof import lower, structural_difference
from tests.proof.support import model


def assert_lowers(graph, expected, level=0):
    difference = structural_difference(lower(model(graph), level=level), expected)
    assert difference is None, difference


def test_reduce_l2():
    assert_lowers(
        "(float[N,3,W] x) => (float[N,W] y) <int64[1] a = {1}> { y = ReduceL2<keepdims=0>(x, a) }",
        """
        program(%x: float32[N,3,W]) {
          %0: float32[N,3,W] = multiply(%x, %x)
          %1: float32[N,1,W] = reduce_sum(%0, axes=[1])
          %2: float32[N,1,W] = sqrt(%1)
          %3: float32[N,W] = reshape(%2, shape=[N,W])
          return %3
        }
        """,
    )


def test_reduce_mean():
    assert_lowers(
        "(float[N,W] x) => (float[N,1] y) <int64[1] a = {1}> { y = ReduceMean(x, a) }",
        """
        program(%x: float32[N,W]) {
          %0: float32[N,1] = reduce_sum(%x, axes=[1])
          %1: float32[] = narrow(int64{W}, to=float32)
          %2: float32[N,1] = divide(%0, %1)
          return %2
        }
        """,
    )


def test_reduce_log_sum_exp():
    assert_lowers(
        "(float[N,W] x) => (float[N,1] y) <int64[1] a = {1}> { y = ReduceLogSumExp(x, a) }",
        """
        program(%x: float32[N,W]) {
          %0: float32[N,1] = reduce_max(%x, axes=[1])
          %1: float32[N,1] = maximum(%0, float32{-3.4028235e38})
          %2: float32[N,1] = minimum(%1, float32{3.4028235e38})
          %3: float32[N,W] = subtract(%x, %2)
          %4: float32[N,W] = exp(%3)
          %5: float32[N,1] = reduce_sum(%4, axes=[1])
          %6: float32[N,1] = log(%5)
          %7: float32[N,1] = add(%6, %2)
          return %7
        }
        """,
    )


def test_reduce_l1():
    assert_lowers(
        "(float[N,W] x) => (float[1,1] y) { y = ReduceL1(x) }",
        """
        program(%x: float32[N,W]) {
          %0: float32[N,W] = absolute(%x)
          %1: float32[1,1] = reduce_sum(%0, axes=[0,1])
          return %1
        }
        """,
    )


def test_reduce_sum_square():
    assert_lowers(
        "(float[N,W] x) => (float[1,1] y) { y = ReduceSumSquare(x) }",
        """
        program(%x: float32[N,W]) {
          %0: float32[N,W] = multiply(%x, %x)
          %1: float32[1,1] = reduce_sum(%0, axes=[0,1])
          return %1
        }
        """,
    )


def test_reduce_log_sum():
    assert_lowers(
        "(float[N,W] x) => (float[1,1] y) { y = ReduceLogSum(x) }",
        """
        program(%x: float32[N,W]) {
          %0: float32[1,1] = reduce_sum(%x, axes=[0,1])
          %1: float32[1,1] = log(%0)
          return %1
        }
        """,
    )


def test_slice_forwards_and_backwards():
    assert_lowers(
        """
        (float[N,W] x) => (float[?,?] y) <int64[2] s = {1,-1}, int64[2] e =
          {9223372036854775807,-9223372036854775807}, int64[2] a = {0,1}, int64[2] t = {2,-1}> {
          y = Slice(x, s, e, a, t) }
        """,
        """
        program(%x: float32[N,W]) {
          %0: float32[N//2,W] = slice(%x, axis=0, start=1, step=2, count=N//2)
          %1: float32[N//2,W] = slice(%0, axis=1, start=W-1, step=-1, count=W)
          return %1
        }
        """,
    )


def test_split_with_a_smaller_last_part():
    assert_lowers(
        """
        (float[N,7] x) => (float[N,4] y, float[N,3] z) { y, z = Split<axis=1, num_outputs=2>(x)
          }
        """,
        """
        program(%x: float32[N,7]) {
          %0: float32[N,4] = slice(%x, axis=1, start=0, step=1, count=4)
          %1: float32[N,3] = slice(%x, axis=1, start=4, step=1, count=3)
          return %0, %1
        }
        """,
    )


def test_tile():
    assert_lowers(
        "(float[N,3] x) => (float[?,6] y) <int64[2] r = {3,2}> { y = Tile(x, r) }",
        """
        program(%x: float32[N,3]) {
          %0: float32[1,N,1,3] = reshape(%x, shape=[1,N,1,3])
          %1: float32[3,N,2,3] = broadcast(%0, shape=[3,N,2,3])
          %2: float32[3*N,6] = reshape(%1, shape=[3*N,6])
          return %2
        }
        """,
    )


def test_max_pool():
    assert_lowers(
        """
        (float[N,3,H] x) => (float[N,3,?] y) { y = MaxPool<kernel_shape=[3], strides=[2],
          pads=[1,1]>(x) }
        """,
        """
        program(%x: float32[N,3,H]) {
          %0: float32[N,3,H+2] = pad(%x, float32{-inf}, before=[0,0,1], after=[0,0,1])
          %1: float32[N,3,(H+1)//2] = window_max(%0, kernel=[3], strides=[2], dilations=[1])
          return %1
        }
        """,
    )


def test_average_pool():
    assert_lowers(
        """
        (float[N,3,H] x) => (float[N,3,?] y) { y = AveragePool<kernel_shape=[2], strides=[2]>(x)
          }
        """,
        """
        program(%x: float32[N,3,H]) {
          %0: float32[N,3,H//2] = window_sum(%x, kernel=[2], strides=[2], dilations=[1])
          %1: float32[N,3,H//2] = divide(%0, float32{2})
          return %1
        }
        """,
    )


def test_lp_pool():
    assert_lowers(
        "(float[N,3,H] x) => (float[N,3,?] y) { y = LpPool<kernel_shape=[2]>(x) }",
        """
        program(%x: float32[N,3,H]) {
          %0: float32[N,3,H] = multiply(%x, %x)
          %1: float32[N,3,H-1] = window_sum(%0, kernel=[2], strides=[1], dilations=[1])
          %2: float32[N,3,H-1] = sqrt(%1)
          return %2
        }
        """,
    )


def test_global_average_pool():
    assert_lowers(
        "(float[N,3,H,W] x) => (float[N,3,1,1] y) { y = GlobalAveragePool(x) }",
        """
        program(%x: float32[N,3,H,W]) {
          %0: float32[N,3,1,1] = reduce_sum(%x, axes=[2,3])
          %1: float32[] = narrow(int64{H*W}, to=float32)
          %2: float32[N,3,1,1] = divide(%0, %1)
          return %2
        }
        """,
    )


def test_pad_and_crop():
    assert_lowers(
        "(float[N,4] x) => (float[?,?] y) <int64[4] p = {1,-1,0,2}> { y = Pad(x, p) }",
        """
        program(%x: float32[N,4]) {
          %0: float32[N+1,6] = pad(%x, float32{0}, before=[1,0], after=[0,2])
          %1: float32[N+1,5] = slice(%0, axis=1, start=1, step=1, count=5)
          return %1
        }
        """,
    )


def test_pad_with_the_edge():
    assert_lowers(
        '(float[N] x) => (float[?] y) <int64[2] p = {1,2}> { y = Pad<mode="edge">(x, p) }',
        """
        program(%x: float32[N]) {
          %0: int64[N+3] = iota(count=N+3)
          %1: int64[N+3] = subtract(%0, int64{1})
          %2: int64[N+3] = maximum(%1, int64{0})
          %3: int64[N+3] = minimum(%2, int64{N-1})
          %4: float32[N+3] = take(%x, %3, axis=0)
          return %4
        }
        """,
    )


def test_matmul_integer():
    assert_lowers(
        "(uint8[N,4] a, int8[4,2] b, uint8 z) => (int32[N,2] y) { y = MatMulInteger(a, b, z) }",
        """
        program(%a: uint8[N,4], %b: int8[4,2], %z: uint8[]) {
          %0: int32[N,4] = convert(%a, to=int32)
          %1: int32[] = convert(%z, to=int32)
          %2: int32[N,4] = subtract(%0, %1)
          %3: int32[4,2] = convert(%b, to=int32)
          %4: int32[N,2] = dot(%2, %3)
          return %4
        }
        """,
    )


def test_if():
    assert_lowers(
        """
        (bool c, float[N] x) => (float[N] y) { y = If(c) <then_branch = t () => (float[N] a) { a
          = Neg(x) }, else_branch = e () => (float[N] b) { b = Exp(x) }> }
        """,
        """
        program(%c: bool[], %x: float32[N]) {
          %0 = block() {
            %1: float32[N] = negate(%x)
            return %1
          }
          %2 = block() {
            %3: float32[N] = exp(%x)
            return %3
          }
          %4 = if(%c, %0, %2)
          %5: float32[N] = result(%4, index=0)
          return %5
        }
        """,
    )


def test_loop_whose_value_grows():
    assert_lowers(
        """
        (int64 n, float[N] x) => (float[?] y) { y = Loop(n, , x) <body = b (int64 i, bool c,
          float[?] v) => (bool d, float[?] w) { d = Identity(c)  w = Concat<axis=0>(v, x) }> }
        """,
        """
        program(%n: int64[], %x: float32[N]) {
          %0 = block(%1: int64[], %2: bool[], %3: float32[n]) {
            %4: float32[N+n] = concat(%3, %x, axis=0)
            return %2, %4
          }
          %5 = loop(%n, %x, %0, until=["trips"])
          %6: float32[n_1] = result(%5, index=0)
          return %6
        }
        """,
    )


def test_scan():
    assert_lowers(
        """
        (float[2] s, float[T,2] x) => (float[2] y, float[T,2] z) { y, z = Scan(s, x)
          <num_scan_inputs=1, body = b (float[2] a, float[2] r) => (float[2] t, float[2] o) { t
          = Add(a, r)  o = Neg(t) }> }
        """,
        """
        program(%s: float32[2], %x: float32[T,2]) {
          %0 = block(%1: int64[], %2: bool[], %3: float32[2]) {
            %4: float32[2] = take(%x, %1, axis=0)
            %5: float32[2] = add(%4, %3)
            %6: float32[2] = negate(%5)
            return %2, %5, %6
          }
          %7 = loop(int64{T}, %s, %0, until=["trips"])
          %8: float32[2] = result(%7, index=0)
          %9: float32[T,2] = result(%7, index=1)
          return %8, %9
        }
        """,
        level=1,
    )


def test_shape_arithmetic():
    assert_lowers(
        """
        (float[B,S,6] x) => (float[?,?,?] y) <int64[2] t = {-1, 2}> { s = Shape<end=1>(x)  n =
          Concat<axis=0>(s, t)  y = Reshape(x, n) }
        """,
        """
        program(%x: float32[B,S,6]) {
          %0: float32[B,3*S,2] = reshape(%x, shape=[B,3*S,2])
          return %0
        }
        """,
    )


def test_size_that_depends_on_data():
    assert_lowers(
        "(float[N] x) => (int64[1,?] y, int64[2] s) { y = NonZero(x) s = Shape(y) }",
        """
        program(%x: float32[N]) {
          %0: bool[N] = equal(%x, float32{0})
          %1: bool[N] = bit_not(%0)
          %2: int64[1,n] = nonzero(%1)
          return %2, int64[2]{1, n}
        }
        """,
    )


def test_size_read_from_an_input():
    assert_lowers(
        "(int64[1] n) => (float[?] y) { y = ConstantOfShape(n) }",
        """
        program(%n: int64[1]) {
          %0 = read_size(%n, index=0, size=k)
          %1: float32[k] = broadcast(float32{0}, shape=[k])
          return %1
        }
        """,
    )


def test_node_that_does_not_trace():
    assert_lowers(
        "(float[N,4] x) => (float[?,?] y) { y = Squeeze(x) }",
        """
        program(%x: float32[N,4]) {
          %0 = opaque(%x, operator="Squeeze", version=21)
          %1 = result(%0, index=0)
          return %1
        }
        """,
    )


def test_grid_sample():
    assert_lowers(
        """
        (float[N,2,H,W] x, float[N,3,3,2] g) => (float[N,2,3,3] y) { y =
          GridSample<mode="nearest", padding_mode="border", align_corners=1>(x, g) }
        """,
        """
        program(%x: float32[N,2,H,W], %g: float32[N,3,3,2]) {
          %0: float32[N,3,3,1] = slice(%g, axis=3, start=1, step=1, count=1)
          %1: float32[N,3,3] = reshape(%0, shape=[N,3,3])
          %2: float32[N,1,9] = reshape(%1, shape=[N,1,9])
          %3: float32[] = narrow(int64{H-1}, to=float32)
          %4: float32[N,1,9] = add(%2, float32{1})
          %5: float32[N,1,9] = multiply(%4, %3)
          %6: float32[N,1,9] = divide(%5, float32{2})
          %7: float32[N,3,3,1] = slice(%g, axis=3, start=0, step=1, count=1)
          %8: float32[N,3,3] = reshape(%7, shape=[N,3,3])
          %9: float32[N,1,9] = reshape(%8, shape=[N,1,9])
          %10: float32[] = narrow(int64{W-1}, to=float32)
          %11: float32[N,1,9] = add(%9, float32{1})
          %12: float32[N,1,9] = multiply(%11, %10)
          %13: float32[N,1,9] = divide(%12, float32{2})
          %14: float32[N,2,H*W] = reshape(%x, shape=[N,2,H*W])
          %15: float32[N,1,9] = maximum(%6, float32{-1.0995116e12})
          %16: float32[N,1,9] = minimum(%15, float32{1.0995116e12})
          %17: float32[N,1,9] = round_even(%16)
          %18: int64[N,1,9] = whole(%17, to=int64)
          %19: float32[N,1,9] = maximum(%13, float32{-1.0995116e12})
          %20: float32[N,1,9] = minimum(%19, float32{1.0995116e12})
          %21: float32[N,1,9] = round_even(%20)
          %22: int64[N,1,9] = whole(%21, to=int64)
          %23: int64[N,1,9] = maximum(%18, int64{0})
          %24: int64[N,1,9] = minimum(%23, int64{H-1})
          %25: int64[N,1,9] = add(int64{0}, %24)
          %26: int64[N,1,9] = maximum(%22, int64{0})
          %27: int64[N,1,9] = minimum(%26, int64{W-1})
          %28: int64[N,1,9] = multiply(%25, int64{W})
          %29: int64[N,1,9] = add(%28, %27)
          %30: int64[N,2,9] = broadcast(%29, shape=[N,2,9])
          %31: float32[N,2,9] = take_along(%14, %30, axis=2)
          %32: float32[N,2,3,3] = reshape(%31, shape=[N,2,3,3])
          return %32
        }
        """,
    )


def test_sequence_operators():
    assert_lowers(
        """
        (float[N] a, float[M] b) => (float[?] y, seq(float[?]) t) <int64 i = {0}> { s =
          SequenceConstruct(a, b) f = SequenceAt(s, i) n = Neg(f) t = SequenceInsert(s, n) y =
          ConcatFromSequence<axis=0>(t) }
        """,
        """
        program(%a: float32[N], %b: float32[M]) {
          %0: float32[N] = negate(%a)
          %1: float32[2*N+M] = concat(%a, %b, %0, axis=0)
          %2 = sequence(%a, %b, %0)
          return %1, %2
        }
        """,
    )


def test_sequence_input():
    assert_lowers(
        "(seq(float[?]) s) => (float[?] y) <int64 i = {0}> { y = SequenceAt(s, i) }",
        """
        program(%s: ?) {
          %0 = opaque(%s, int64{0}, operator="SequenceAt", version=11)
          %1 = result(%0, index=0)
          return %1
        }
        """,
    )


def test_optional_operators():
    assert_lowers(
        """
        (float[N] x) => (float[N] y, bool h, optional(float[N]) o) { o = Optional(x) h =
          OptionalHasElement(o) v = OptionalGetElement(o) y = Neg(v) }
        """,
        """
        program(%x: float32[N]) {
          %0: float32[N] = negate(%x)
          %1 = optional(%x)
          return %0, bool{True}, %1
        }
        """,
    )

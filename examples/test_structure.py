"""What a composite operator lowers to. Nothing is run."""

from onnx_assay.testing import assert_structural_equal

SOFTMAX = "softmax (float[N,4] x) => (float[N,4] y) { y = Softmax(x) }"


def test_softmax_subtracts_the_maximum():
    expected = """
        program(%x: float32[N,4]) {
          %top: float32[N,1] = reduce_max(%x, axes=[1])
          %shifted: float32[N,4] = subtract(%x, %top)
          %weights: float32[N,4] = exp(%shifted)
          %total: float32[N,1] = reduce_sum(%weights, axes=[1])
          %shares: float32[N,4] = divide(%weights, %total)
          return %shares
        }
    """
    assert_structural_equal(SOFTMAX, expected)


def test_a_function_lowers_like_its_body():
    called = """
        main (float[batch,4] a) => (float[batch,4] b) { b = local.Shares(a) }
        <domain: "local"> Shares (x) => (y) { y = Softmax <axis = 1> (x) }
    """
    assert_structural_equal(called, SOFTMAX)

"""Products with weights of a few bits, and look-ups in them, against ONNX Runtime."""

import tracemalloc
from itertools import product

import ml_dtypes
import numpy as np
import pytest

from onnx_assay.core.tensor import PRIMITIVES
from onnx_assay.operators import NodeError
from tests.operators.support import (
    ORT,
    assert_close,
    assert_runtime_agrees,
    floats,
    i32,
    i64,
    octets,
    on_oracle,
    on_rules,
    on_runtime,
    one_node,
)
from tests.operators.test_allowances import passes


def few_bits(a, *, bits=4, size=32, columns=5, zeros=None, groups=None, bias=None, **settings):
    blocks = -(-a.shape[-1] // size)
    zeros = {
        None: None,
        "packed": octets(columns, -(-blocks * bits // 8)),
        "floats": 2 ** (bits - 1) + floats(columns, blocks, seed=1),
    }[zeros]
    codes = settings.pop("codes", octets(columns, blocks, size * bits // 8))
    inputs = a, codes, floats(columns, blocks) / 2**bits, zeros, groups, bias
    stored = [index for index, x in enumerate(inputs) if index and x is not None]
    settings |= {"K": a.shape[-1], "N": columns, "bits": bits, "block_size": size}
    return one_node("MatMulNBits", *inputs, domain=ORT, stored=stored, **settings)


@pytest.mark.parametrize(
    ("bits", "zeros"), [*product([2, 4, 8], [None, "packed"]), (2, "floats"), (4, "floats")]
)
def test_each_width_with_each_kind_of_zero_point(bits, zeros):
    for shape, size in product([(70,), (1, 64), (2, 3, 150)], [16, 64]):
        sample = few_bits(floats(*shape), bits=bits, size=size, zeros=zeros, bias=floats(5))
        assert passes(sample, on_runtime(*sample)[0])
        assert_runtime_agrees(*sample)


def test_features_that_name_their_blocks():
    groups = i32(np.random.default_rng(0).permutation(64) // 32)
    assert_runtime_agrees(*few_bits(floats(3, 64), zeros="floats", groups=groups))
    # With packed zero points, ONNX Runtime 1.32 is wrong even for the usual order.
    in_order = few_bits(floats(3, 64), zeros="packed", groups=np.sort(groups))
    assert_close(on_oracle(*in_order), on_runtime(*few_bits(floats(3, 64), zeros="packed")))


def test_empty_weights_leave_the_bias():
    assert_runtime_agrees(*few_bits(floats(3, 64), codes=octets(0, 2, 16), bias=floats(5)))


@pytest.mark.parametrize("bits", [2, 4, 8])
def test_the_terms_of_a_packed_product_add_up_to_it_and_are_within_their_bound(bits):
    primitive = PRIMITIVES["dot_packed"]
    arrays = floats(6, 32), floats(3, 2), octets(3, 2) >> (8 - bits), octets(3, 2, 2 * bits)
    terms = np.concatenate(list(primitive.rounding.terms(*arrays, bits=bits)))
    assert_close(terms.sum(0), primitive.compute(*arrays, bits=bits), atol=1e-3)
    assert (np.square(terms).sum(0) <= primitive.rounding.squares(*arrays, bits=bits)).all()


@pytest.mark.parametrize("fill", [None, 0x00, 0x88])
def test_activations_in_8_bits_pass_whatever_the_codes_are(fill):
    codes = octets(64, 8, 16) if fill is None else np.full((64, 8, 16), fill, np.uint8)
    sample = few_bits(floats(40, 256), columns=64, codes=codes, accuracy_level=4)
    assert passes(sample, on_runtime(*sample)[0])


def test_one_large_activation_excuses_only_its_own_block():
    a = floats(4, 4096)
    a[:, 0] = 100
    sample = few_bits(a, accuracy_level=4)
    (right,) = on_runtime(*sample)
    assert passes(sample, right)
    assert not passes(sample, right + 10)


def test_a_lost_block_of_weights_is_not_rounding():
    a = floats(4, 256)
    lost = few_bits(a * (np.arange(256) >= 32), accuracy_level=4)
    assert not passes(few_bits(a, accuracy_level=4), on_runtime(*lost)[0])


def peak_bytes(sample):
    tracemalloc.start()
    try:
        on_rules(*sample)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_weights_are_never_all_unpacked():
    count = 2048 * 4096
    assert peak_bytes(few_bits(floats(8, 2048), columns=4096)) < 1.5 * count
    inputs = octets(4096, 1024), i64([5, 9]), floats(4096, 64)
    assert (
        peak_bytes(one_node("GatherBlockQuantized", *inputs, domain=ORT, block_size=32)) < count / 8
    )


@pytest.mark.parametrize(("bits", "zeros"), list(product([2, 4, 8], [False, True])))
def test_rows_of_bytes_with_more_axes(bits, zeros):
    zero_points = [octets(4, 2, -(-3 * bits // 8), seed=1)] if zeros else []
    inputs = octets(4, 2, 6 * bits), i32([[3, -1], [7, 0]]), floats(4, 2, 3), *zero_points
    settings = {"bits": bits, "block_size": 16, "quantize_axis": 2}
    assert_runtime_agrees(*one_node("GatherBlockQuantized", *inputs, domain=ORT, **settings))


@pytest.mark.parametrize(("size", "scales"), [(0, (1, 1)), (0, (4, 1)), (16, (1, 2))])
def test_rows_of_floats_may_share_scales(size, scales):
    inputs = floats(4, 32).astype(ml_dtypes.float8_e4m3fn), i64([2, 0]), floats(*scales)
    sample = one_node("GatherBlockQuantized", *inputs, domain=ORT, stored=[0], block_size=size)
    assert_runtime_agrees(*sample)


@pytest.mark.parametrize(
    "sample",
    [
        few_bits(floats(1, 48), size=24),
        few_bits(floats(1, 64), codes=octets(5, 1, 32)),
        few_bits(floats(1, 64), bias=floats(1)),
        one_node("GatherBlockQuantized", octets(4, 64), i64([0]), floats(1, 1), domain=ORT),
    ],
)
def test_what_the_schemas_forbid_is_invalid(sample):
    with pytest.raises(NodeError):
        on_oracle(*sample)

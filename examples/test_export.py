"""A PyTorch module against its export, also at other sizes than the example's."""

import pytest

from onnx_assay.testing import assert_export

torch = pytest.importorskip("torch")


def test_export_holds_at_every_batch_size():
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Linear(8, 4), torch.nn.GELU()).eval()
    example = (torch.randn(3, 8),)
    exported = torch.onnx.export(module, example, dynamic_shapes=[{0: "batch"}], verbose=False)
    assert_export(module, example, exported)

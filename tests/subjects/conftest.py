import numpy as np
import pytest

from onnx_assay import models


@pytest.fixture
def doubling():
    return models.load("g (float[N] x) => (float[N] y) { y = Add(x, x) }")


@pytest.fixture
def inputs():
    return {"x": np.array([1, 2, 3], np.float32)}

"""Verify that ONNX runtimes and optimisers keep a model's meaning."""

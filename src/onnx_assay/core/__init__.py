"""Types, sizes, the tensor interface and the primitives. Nothing here knows of ONNX."""

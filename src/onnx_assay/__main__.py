from onnx_assay.cli import main

main(prog_name="onnx-assay")

"""Run directories, checkpoints and export to ONNX."""

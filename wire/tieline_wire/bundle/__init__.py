"""The bundle format: its manifest, and inference on its ONNX models."""

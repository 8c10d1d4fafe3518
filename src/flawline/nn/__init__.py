"""What every network shares: backbones and their weights, export to ONNX, and devices."""

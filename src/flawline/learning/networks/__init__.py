"""The only package that imports PyTorch."""

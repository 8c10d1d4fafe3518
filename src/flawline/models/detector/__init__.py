"""The trained detector as it runs, without PyTorch."""

"""Training a detector: data, network, loop and validation."""

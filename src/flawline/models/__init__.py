"""The three methods, each with its own training, and `teach` and `train`, which choose among them."""

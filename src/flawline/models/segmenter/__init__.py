"""Defects found on a foundation model's frozen features, learned from labels of any kind."""

"""Turning a file into something that inspects."""

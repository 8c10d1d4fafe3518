"""The types every method shares, box geometry, and the one place where a verdict is made."""

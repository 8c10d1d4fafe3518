"""The .flaw format, and running the graphs it holds."""

"""Where images come from, besides uploads."""

"""Teaching an appearance model from good images."""

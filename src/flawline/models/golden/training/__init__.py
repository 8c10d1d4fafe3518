"""Teaching a golden-part model from good images."""

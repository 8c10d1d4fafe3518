"""The levels of evidence. Each turns an upright view of a part into maps that are high where it looks unusual."""

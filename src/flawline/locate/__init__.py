"""Finding a taught part at any position and angle."""

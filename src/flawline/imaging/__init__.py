"""Plain functions on images: decoding, light, frame checks and tiles."""

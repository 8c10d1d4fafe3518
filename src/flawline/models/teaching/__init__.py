"""What teaching does whatever the method: choosing one, known bad parts, and additions."""

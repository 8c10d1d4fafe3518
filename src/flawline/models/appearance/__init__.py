"""The appearance method: it locates the part if it has a pose, and asks of each place how unlike good parts it is."""

"""The handshake with a PLC, and its transport."""

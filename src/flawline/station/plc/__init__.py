"""The link to a PLC: the handshake, the register map and the Modbus server."""

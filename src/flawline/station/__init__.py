"""The live line: sources, records, the PLC, MQTT and the operator's page."""

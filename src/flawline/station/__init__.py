"""The live line: its inspection loop and recipes, with cameras/, plc/ and storage/."""

"""Inspecting many images."""

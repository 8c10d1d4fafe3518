"""Measuring: sizes of defects, calibration, and gauges."""

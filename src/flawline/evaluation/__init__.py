"""Metrics and thresholds, from truth and inspections alone."""

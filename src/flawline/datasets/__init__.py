"""Labelled data: readers, checks, splits and anchors."""

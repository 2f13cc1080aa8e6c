"""Whole-object detection, which initializes the search of every method."""

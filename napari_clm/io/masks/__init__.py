"""Segmentation masks and polygons: read them as outlines, and write outlines as masks."""

"""What works on the user's own napari layers, without a project: widgets, readers and writers."""

"""The napari dock: the only layer that imports napari or Qt."""

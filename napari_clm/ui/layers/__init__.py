"""The napari layers that the plugin manages, and mouse input on the canvas."""

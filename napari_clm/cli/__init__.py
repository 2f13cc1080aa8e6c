"""The command-line interface. Commands import their dependencies lazily, for a fast start."""

from napari_clm.cli.app import main

__all__ = ["main"]

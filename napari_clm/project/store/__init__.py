"""Persistence of a project in one SQLite file. `Project` is the entry point."""

from napari_clm.project.store.project import Project

__all__ = ["Project"]

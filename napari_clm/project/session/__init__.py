"""The editing session on an open project: navigation, editing, proposals and models. No Qt."""

from napari_clm.project.session.session import Session

__all__ = ["Session"]

"""The mutable state that the parts of a session share."""

from dataclasses import dataclass

from napari_clm.core.landmarks import Landmarks
from napari_clm.project.records import Labels, StoredScheme
from napari_clm.project.store.repeats import Repeat


@dataclass
class SessionState:
    """State that is internal to the session; views read it through the session's parts.

    Attributes
    ----------
    rater : str
        The name under which edits are stored.
    layout : StoredScheme
        The scheme and landmark ids by which `labels` and `selected_index` are indexed.
    labels : Labels
        The rater's labels on the current image.
    selected_index : int or None
        The landmark that the next click places.
    is_closed : bool
        Whether the project is closed. Callbacks of unfinished jobs then do nothing.
    repeat : Repeat or None
        The blind repeat that is being annotated. `rater` is then its key.
    """

    rater: str
    layout: StoredScheme
    labels: Labels
    selected_index: int | None = None
    is_closed: bool = False
    repeat: Repeat | None = None

    @property
    def has_points(self) -> bool:
        """Whether the rater has placed or marked any landmark on the current image."""
        return bool(self.labels.landmarks.states.any())


def make_empty_labels(layout: StoredScheme) -> Labels:
    """Return labels in which every landmark of `layout` is unplaced."""
    return Labels(Landmarks.create_empty(len(layout.scheme), layout.scheme.ndim))

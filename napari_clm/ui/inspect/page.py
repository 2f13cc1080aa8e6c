"""The base class of the Inspect tab's pages."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from psygnal import SignalInstance

from napari_clm.analysis.ground_truth import get_ground_truth
from napari_clm.core.example import ImageSource
from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.image import Image
from napari_clm.core.landmarks import reorder_rows
from napari_clm.core.progress import Progress
from napari_clm.methods.model import Model
from napari_clm.project.session import Session
from napari_clm.ui.inspect.layers import InspectLayers
from napari_clm.ui.layers.mouse import MouseTool
from napari_clm.ui.messages import Messages
from napari_clm.ui.tabs import Tab
from napari_clm.ui.widgets.file_dialogs import prompt_save_path
from napari_clm.ui.widgets.pages import Page

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FIGURE_TYPES = {"SVG drawing": ".svg", "PDF drawing": ".pdf", "PNG image": ".png"}


class ModelPage(Page):
    """A page that shows the current model on the current image.

    It refreshes when either changes, and on each of `refresh_signals`.
    """

    def __init__(
        self,
        session: Session,
        messages: Messages,
        layers: InspectLayers,
        *refresh_signals: SignalInstance,
    ) -> None:
        super().__init__(
            session,
            messages,
            session.events.model_changed,
            session.events.image_changed,
            *refresh_signals,
        )
        self.layers = layers
        self.canvas = layers.canvas
        self.tool = MouseTool()

    @property
    def model(self) -> Model:
        assert self.session.models.current is not None
        return self.session.models.current

    @property
    def image(self) -> Image:
        assert self.session.navigator.image is not None
        return self.session.navigator.image

    @property
    def labels(self) -> FloatArray:
        """The points that the rater placed on this image, in the model's order; NaN elsewhere."""
        return self.to_model_order(get_ground_truth(self.session.editor.labels.landmarks))

    def to_model_order(self, points: FloatArray) -> FloatArray:
        """Reorder `points`, shape (n, ndim), from the project's scheme to the model's."""
        return reorder_rows(points, self.session.scheme.landmarks, self.model.scheme.landmarks)

    def get_unavailable_reason(self) -> str | None:
        if self.session.models.current is None:
            if self.session.models.is_loading:
                return "Loading the model…"
            return "There is no model yet. Use the Train tab."
        if self.session.raters.is_blind:
            return "This rater works without seeing the model's points."
        return "This image cannot be read." if self.session.navigator.image is None else None

    def set_active(self, active: bool) -> None:
        if active:
            self.canvas.set_mouse_tool(Tab.INSPECT, self.tool)
        elif self.canvas.tool is self.tool:
            self.canvas.set_mouse_tool(Tab.INSPECT, MouseTool())
        super().set_active(active)

    def hide_overlays(self) -> None:
        self.layers.hide()

    def save_output(
        self, name: str, types: dict[str, str], write: Callable[[Path, list[Path], Progress], None]
    ) -> None:
        """Ask for a path, and call `write` in a job with it and the images it must not replace."""
        session = self.session
        if path := prompt_save_path(self, session.data.output_directory, "Save", name, types):
            inputs = [image.path for image in session.navigator.images]
            session.jobs.submit(
                f"Saving {path.name}",
                lambda progress: write(path, inputs, progress),
                lambda _: self.messages.show_message(f"Saved {path.name}."),
            )

    def save_drawing(self, name: str, draw_figure: Callable[[], Figure]) -> None:
        """Ask for a path, and save there the result of `draw_figure`, which runs in a job."""
        from napari_clm.analysis.morphometrics.figures import save_figure

        self.save_output(
            name, FIGURE_TYPES, lambda path, inputs, _: save_figure(draw_figure(), path, inputs)
        )

    def open_training_image(self, image: ImageSource | None) -> None:
        """Navigate to `image`, or report that it has left the project if it is None."""
        if image is None:
            self.messages.show_message("That training image is no longer in the project.")
        else:
            self.session.navigator.show_source(image)

"""The cascade paper's Tables 1 and 2, for the wide dock."""

from collections.abc import Mapping, Sequence

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QHeaderView, QTableWidget, QTableWidgetItem, QTabWidget, QWidget

from napari_clm.analysis.inspection.cascade_comparison import CascadeComparison
from napari_clm.analysis.inspection.cascade_subsets import StageImage
from napari_clm.core.formatting import format_count
from napari_clm.methods.model import Model
from napari_clm.ui.inspect.mode_views import ModeStrip
from napari_clm.ui.inspect.stage_table import create_stage_icon
from napari_clm.ui.inspect.stage_view import render_mean_image, show_stage_modes
from napari_clm.ui.widgets.controls import (
    SPACING,
    create_column,
    create_heading,
    create_label,
    create_row,
    wrap_layout,
    wrap_scroll_area,
)
from napari_clm.ui.widgets.gallery import CaptionedImage

CELL_SIDE = 92
MODE_COUNT = 2
HELD_OUT_TITLES = ("Held-out\nimages", "Held-out\nerror", "Single\nmodel")


class CascadeTables(QTabWidget):
    """Each stage's shape modes and errors. The owner adds widgets to `images_layout`."""

    def __init__(self) -> None:
        super().__init__()
        self._shapes = wrap_scroll_area(QWidget())
        self.errors = QTableWidget()
        self.errors.setEditTriggers(QTableWidget.EditTrigger.NoEditTriggers)
        self.errors.setStyleSheet("QHeaderView::section { padding: 0 6px; }")
        self.errors.horizontalHeader().setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        self.errors.setToolTip(
            "The training error and the outlines' errors are on each stage's own images. The "
            "held-out columns, from Compare with one model, are for the images that it answers."
        )
        self.images_layout = create_column()
        self.addTab(self._shapes, "Subsets")
        self.addTab(self.errors, "Errors")
        self.addTab(wrap_layout(self.images_layout), "Images")

    def show_shapes(
        self, cascade: Model, images: Mapping[str, StageImage], descriptions: Sequence[str]
    ) -> None:
        """Show a row for each stage: its description, mean image and first shape modes."""
        rows = []
        for index, stage in enumerate(cascade.stages):
            digests, is_first = stage.model.training_images, index == 0
            heading = create_heading(f"Stage {index + 1}: {format_count(len(digests), 'image')}")
            mean = CaptionedImage(CELL_SIDE, "mean image")
            mean.caption.setVisible(is_first)
            stage_images = [images[digest] for digest in digests if digest in images]
            mean.image_label.setPixmap(render_mean_image(stage_images, CELL_SIDE))
            strips = [ModeStrip(CELL_SIDE, captions=is_first) for _ in range(MODE_COUNT)]
            show_stage_modes(strips, stage, index)
            for mode, strip in enumerate(strips, 1):
                strip.cells[1].caption.setText(f"mode {mode}")
            text = create_label(descriptions[index] if descriptions else "")
            rows.append(row := create_row(create_column(heading, text, None), mean, *strips))
            row.setStretch(0, 1)
            row.setSpacing(3 * SPACING)
        self._shapes.setWidget(wrap_layout(create_column(*rows, None)))

    def show_errors(
        self, cascade: Model, comparison: CascadeComparison | None, acceptance: float
    ) -> None:
        """Show a row for each stage, with its held-out results at `acceptance` if there are any."""
        scheme, table = cascade.scheme, self.errors
        unit = f" ({comparison.unit})" if comparison else ""
        titles = [
            "Training\nimages",
            HELD_OUT_TITLES[0],
            *(title + unit for title in HELD_OUT_TITLES[1:]),
            "Training\nerror (px)",
            *(outline.name for outline in scheme.outlines),
        ]
        table.setRowCount(len(cascade.stages))
        table.setColumnCount(len(titles))
        table.setHorizontalHeaderLabels(titles)
        for index, stage in enumerate(cascade.stages):
            parts = [stage.errors]
            parts += [stage.errors[scheme.get_indices(item.landmarks)] for item in scheme.outlines]
            texts = [
                str(len(stage.model.training_images)),
                *_format_held_out_cells(comparison, index, acceptance),
                *(f"{errors.mean():.2f}" for errors in parts),
            ]
            header = QTableWidgetItem(create_stage_icon(index), f"Stage {index + 1}")
            table.setVerticalHeaderItem(index, header)
            for column, text in enumerate(texts):
                table.setItem(index, column, cell := QTableWidgetItem(text))
                cell.setTextAlignment(Qt.AlignmentFlag.AlignCenter)


def _format_held_out_cells(
    comparison: CascadeComparison | None, stage: int, acceptance: float
) -> list[str]:
    if comparison is None:
        return ["–"] * len(HELD_OUT_TITLES)
    is_answered = comparison.get_accepted_stages(acceptance) == stage
    columns = (comparison.stage_errors[is_answered, stage], comparison.baseline_errors[is_answered])
    return [
        str(is_answered.sum()),
        *(f"{errors.mean():.2f}" if len(errors) else "–" for errors in columns),
    ]

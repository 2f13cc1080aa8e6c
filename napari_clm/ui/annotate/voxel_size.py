"""The dialog that gives a voxel size to volumes whose files have none."""

from contextlib import suppress
from dataclasses import replace

from qtpy.QtWidgets import QComboBox, QDoubleSpinBox, QWidget

from napari_clm.core.errors import ClmError, FileError
from napari_clm.core.image import Calibration, CalibrationSource
from napari_clm.project.actions import Action, ActionType
from napari_clm.project.records import ProjectImage
from napari_clm.project.session import Session
from napari_clm.ui.annotate.dialogs import FormDialog
from napari_clm.ui.widgets.number_input import NumberInput

AXIS_LABELS = ("Pixel width", "Pixel height", "Slice spacing")
SCOPE_CURRENT, SCOPE_UNCALIBRATED, SCOPE_ALL = (
    "This volume",
    "This and all without a voxel size",
    "All whose files have no voxel size",
)
MAX_VOXEL_SIZE_MM = 1000


def accepts_voxel_size(image: ProjectImage) -> bool:
    """Return whether the file of `image` is readable and has no voxel size.

    The points of any other volume are in mm already, and must not be scaled.
    """
    with suppress(FileError):
        file = replace(image.file, calibration=None, pixel_size=None)
        return file.read_calibration().source is CalibrationSource.NONE
    return False


class VoxelSizeDialog(FormDialog):
    """Asks for a voxel's size in mm and the volumes that it applies to, and calibrates them."""

    def __init__(self, parent: QWidget, session: Session) -> None:
        self.sizes = [
            QDoubleSpinBox(decimals=6, maximum=MAX_VOXEL_SIZE_MM, suffix=" mm") for _ in AXIS_LABELS
        ]
        self.scope = QComboBox()
        self.scope.addItems([SCOPE_CURRENT, SCOPE_UNCALIBRATED, SCOPE_ALL])
        fields = {**dict(zip(AXIS_LABELS, self.sizes, strict=True)), "Use for": self.scope}
        super().__init__(parent, "Voxel size", fields, self._calibrate_volumes)
        assert session.navigator.current is not None
        self._session, self._image = session, session.navigator.current
        spacing = self._image.calibration.spacing if self._image.calibration else (0, 0, 0)
        self._number_inputs = [NumberInput(box) for box in self.sizes]
        for box, size, number_input in zip(self.sizes, spacing, self._number_inputs, strict=True):
            box.setValue(size)
            # OK must not apply a size that was typed earlier.
            number_input.rejected.connect(lambda _, box=box: box.setValue(0))
        self.sizes[0].selectAll()

    def _calibrate_volumes(self) -> None:
        for number_input in self._number_inputs:
            number_input.commit_text()
        spacing = tuple(box.value() for box in self.sizes)
        if not all(spacing):
            raise ClmError("Give three sizes above 0 mm, such as 0.05 or 0,05.")
        session, scope = self._session, self.scope.currentText()
        images = [] if scope == SCOPE_CURRENT else session.navigator.images
        if scope == SCOPE_UNCALIBRATED:
            images = [image for image in images if image.calibration is None]
        image_ids = {image.id for image in (self._image, *images) if accepts_voxel_size(image)}
        calibration = Calibration(spacing, CalibrationSource.GIVEN)
        with session.editor.group_edits(Action(ActionType.CALIBRATE)):
            session.data.update_images(image_ids, calibration=calibration)

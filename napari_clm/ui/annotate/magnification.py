"""The dialog for a typed radiographic magnification factor."""

from qtpy.QtWidgets import QComboBox, QLineEdit, QWidget

from napari_clm.api.magnification import NOT_MAGNIFIED, can_correct_magnification
from napari_clm.core.errors import ClmError
from napari_clm.io.formats.options import parse_magnification
from napari_clm.project.session import Session
from napari_clm.ui.annotate.calibration import SCOPE_ALL, SCOPE_CURRENT
from napari_clm.ui.annotate.dialogs import FormDialog
from napari_clm.ui.widgets.controls import create_label

EXPLANATION = (
    "Lengths are divided by this factor, in place of any in the DICOM file. Leave it empty to go "
    "back to the file's. Images that a ruler or the machine has calibrated are not changed."
)


class MagnificationDialog(FormDialog):
    """Asks for the factor and the images that it applies to. There must be a current image."""

    def __init__(self, parent: QWidget, session: Session) -> None:
        assert session.navigator.current is not None
        self._session, self._image = session, session.navigator.current
        typed_factor = self._image.file.magnification
        self.factor = QLineEdit(f"{typed_factor:g}" if typed_factor else "")
        self.factor.setPlaceholderText("1.1 for 10%")
        self.scope = QComboBox()
        self.scope.addItems([SCOPE_ALL, SCOPE_CURRENT])
        fields = {"Factor": self.factor, "Use for": self.scope}
        super().__init__(parent, "Correct magnification", fields, self._store_factor)
        self.form.addRow(create_label(EXPLANATION, muted=True))

    def _store_factor(self) -> None:
        text = self.factor.text().strip()
        try:
            factor = parse_magnification(text) if text else None
        except ValueError as error:
            raise ClmError(f"Factor: {error}.") from error
        is_all = self.scope.currentText() == SCOPE_ALL
        images = self._session.navigator.images if is_all else [self._image]
        if factor and not any(can_correct_magnification(image.file) for image in images):
            raise ClmError(f"{NOT_MAGNIFIED}, so the factor would have no effect.")
        self._session.data.update_images([image.id for image in images], magnification=factor)

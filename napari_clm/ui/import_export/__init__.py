"""Dialogs that import and export landmark files."""

from napari_clm.ui.import_export.export_dialog import open_export_dialog
from napari_clm.ui.import_export.import_dialog import open_import_dialog, open_mask_import_dialog

__all__ = ["open_export_dialog", "open_import_dialog", "open_mask_import_dialog"]

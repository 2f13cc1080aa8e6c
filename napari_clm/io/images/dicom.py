"""Read DICOM images. Only `dicom_subjects` reads the elements that identify a person."""

import hashlib
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import Dataset, uid
from pydicom.pixels import apply_color_lut, apply_modality_lut, iter_pixels

from napari_clm.core.display_window import DisplayWindow
from napari_clm.core.errors import FileError
from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.image import MAX_MAGNIFICATION, Calibration, CalibrationSource, Magnification
from napari_clm.io.images import dicom_codecs
from napari_clm.io.images.dicom_deflate import check_deflated_size
from napari_clm.io.images.dicom_regions import read_region_calibration
from napari_clm.io.images.dicom_series import DicomSlice
from napari_clm.io.images.dicom_window import read_voi_window
from napari_clm.io.images.pixels import invert_intensity
from napari_clm.io.images.reader import ImageHeader, ImageReader, Pixels, make_calibration

# ITK (GDCM) reads the spacing from one element, which depends on the SOP class.
IMAGER_SPACING_CLASSES = {
    uid.ComputedRadiographyImageStorage,
    uid.DigitalXRayImageStorageForPresentation,
    uid.DigitalXRayImageStorageForProcessing,
    uid.DigitalMammographyXRayImageStorageForPresentation,
    uid.DigitalMammographyXRayImageStorageForProcessing,
    uid.DigitalIntraOralXRayImageStorageForPresentation,
    uid.DigitalIntraOralXRayImageStorageForProcessing,
    uid.XRayAngiographicImageStorage,
    uid.XRayRadiofluoroscopicImageStorage,
}
FUNCTIONAL_GROUP_CLASSES = {
    uid.MultiFrameSingleBitSecondaryCaptureImageStorage,
    uid.MultiFrameGrayscaleByteSecondaryCaptureImageStorage,
    uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage,
    uid.MultiFrameTrueColorSecondaryCaptureImageStorage,
}
UNIT_SPACING_CLASSES = {
    uid.EnhancedXAImageStorage,
    uid.OphthalmicPhotography8BitImageStorage,
    uid.OphthalmicPhotography16BitImageStorage,
    uid.VLEndoscopicImageStorage,
    uid.VLWholeSlideMicroscopyImageStorage,
    uid.VideoMicroscopicImageStorage,
    uid.VideoPhotographicImageStorage,
}

dicom_codecs.register_plugin()
# pydicom's warnings about malformed elements quote their values, which may identify a person.
warnings.filterwarnings("ignore", category=UserWarning, module="pydicom")


class DicomReader(ImageReader):
    """Reader for single-frame, multi-frame and enhanced DICOM files."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        # Reading a deflated file's header decompresses all of it, so keep its pixels too.
        self.cached_bytes = check_deflated_size(path)
        self._is_deflated = self.cached_bytes > 0
        self._tags = tags = pydicom.dcmread(
            path, stop_before_pixels=not self._is_deflated, force=True
        )
        self._transfer_syntax = tags.file_meta.get("TransferSyntaxUID")
        if "Rows" in tags:
            self.frame_count = max(int(tags.get("NumberOfFrames") or 1), 1)
        elif _is_document(tags):
            self.frame_count = 0
        else:
            raise FileError(path, "is damaged: its DICOM header gives no image size (Rows)")
        series, number = tags.get_item("SeriesInstanceUID"), tags.get("InstanceNumber")
        if series is not None and isinstance(number, int):
            self.series = (series.value, int(number))

    def read_header(self, frame: int) -> ImageHeader:
        spacing = self._read_itk_spacing(frame)
        shape = (int(self._tags.Rows), int(self._tags.Columns))
        plane = self._compute_plane(frame, spacing or (1.0, 1.0))
        return ImageHeader(
            shape, self.frame_count, self._read_calibration(frame), plane, itk_spacing=spacing
        )

    def get_text(self, keyword: str) -> str:
        """Return the top-level element `keyword` as stripped text; empty if it is absent."""
        return str(self._tags.get(keyword) or "").strip()

    def read_pixels(self, frame: int) -> Pixels:
        (pixels,) = self.read_frames([frame])
        return pixels

    def read_frames(self, frames: list[int]) -> Iterator[Pixels]:
        stored = self._iter_stored_pixels(frames)
        return map(self._convert_stored_pixels, stored, frames, strict=True)

    def read_window(self, frame: int, *, allow_curve: bool = True) -> DisplayWindow | None:
        """Return the VOI transformation of `frame`, for the values that `read_pixels` gives."""
        tags = self._tags
        photometric = tags.get("PhotometricInterpretation")
        if photometric not in ("MONOCHROME1", "MONOCHROME2"):
            return None
        voi = self._get_functional_group("FrameVOILUTSequence", frame)
        window = read_voi_window(voi, allow_curve=allow_curve)
        if window is None or photometric == "MONOCHROME2":
            return window
        # Inversion subtracts from an offset that depends on the dtype, so convert one pixel.
        kind = {0: "u", 1: "i"}.get(tags.get("PixelRepresentation", -1), "f")
        stored = np.zeros((1, 1), f"{kind}{max(tags.BitsAllocated // 8, 1)}")
        value = self._apply_modality_transform(stored, frame)
        inverted_value = self._convert_stored_pixels(stored, frame)
        return window.invert_intensity(float(value.item() + inverted_value.item()))

    def list_slices(self) -> list[DicomSlice]:
        if "LOCALIZER" in (self._tags.get("ImageType") or ()):
            return []
        return [member for frame in range(self.frame_count) if (member := self._read_slice(frame))]

    def _read_slice(self, frame: int) -> DicomSlice | None:
        """Read the geometry of `frame`; None if it lacks a position or a pixel spacing."""
        tags = self._tags

        def get_value(group: str, name: str) -> Any:
            return self._get_functional_group(group, frame).get(name)

        pose = self._read_pose(frame)
        spacing = _parse_spacing(get_value("PixelMeasuresSequence", "PixelSpacing"))
        if pose is None or spacing is None:
            return None
        acquisition_order = (
            get_value("FrameContentSequence", "TemporalPositionIndex"),
            tags.get("TemporalPositionIdentifier"),
            get_value("CardiacSynchronizationSequence", "NominalCardiacTriggerDelayTime"),
            tags.get("EchoNumbers"),
            tags.get("TriggerTime"),
            tags.get("InstanceNumber"),
            frame,
        )
        return DicomSlice(
            self.path,
            frame,
            series_key=_hash_element(tags, "SeriesInstanceUID"),
            instance_key=_hash_element(tags, "SOPInstanceUID"),
            shape=(int(tags.Rows), int(tags.Columns)),
            position=tuple(pose[0].tolist()),
            cosines=tuple(pose[1].tolist()),
            spacing=spacing,
            acquisition_order=tuple(map(_parse_first_number, acquisition_order)),
            modality=str(tags.get("Modality") or ""),
            window=self.read_window(frame, allow_curve=False),
        )

    def _convert_stored_pixels(self, pixels: Pixels, frame: int) -> Pixels:
        """Apply the palette, or the modality transform and the photometric interpretation."""
        photometric = self._tags.get("PhotometricInterpretation")
        if photometric == "PALETTE COLOR":
            return apply_color_lut(pixels, self._tags)
        if pixels.ndim == 3:
            return pixels
        pixels = self._apply_modality_transform(pixels, frame)
        if photometric == "MONOCHROME1":
            return invert_intensity(pixels, self._tags.get("BitsStored", 0))
        return pixels

    def _apply_modality_transform(self, pixels: Pixels, frame: int) -> Pixels:
        rescale = self._get_functional_group("PixelValueTransformationSequence", frame)
        slope, intercept = rescale.get("RescaleSlope") or 1, rescale.get("RescaleIntercept") or 0
        if rescale.get("ModalityLUTSequence"):
            pixels = apply_modality_lut(pixels, rescale).astype(np.float32)
        elif (slope, intercept) != (1, 0):
            pixels = pixels * np.float32(slope) + np.float32(intercept)
        return pixels

    def _iter_stored_pixels(self, frames: list[int]) -> Iterator[Pixels]:
        """Decode the stored values of `frames`, without reading others if the encoding allows."""
        source: Path | Dataset = self.path
        if self._is_deflated:
            source = self._tags
        elif self.frame_count == 1 or self._transfer_syntax is None:
            source = pydicom.dcmread(self.path, force=True)
            source.file_meta.TransferSyntaxUID = self._transfer_syntax or uid.ImplicitVRLittleEndian
        plugin = dicom_codecs.PLUGIN_NAME if self._transfer_syntax in dicom_codecs.CODECS else ""
        return iter_pixels(source, indices=frames, decoding_plugin=plugin)

    def _get_functional_group(self, name: str, frame: int) -> Dataset:
        """Return the functional group `name` of `frame`; else the top-level data set."""
        per_frame = self._tags.get("PerFrameFunctionalGroupsSequence") or []
        shared = self._tags.get("SharedFunctionalGroupsSequence") or []
        groups = (*per_frame[frame : frame + 1], *shared)
        return next((group[name][0] for group in groups if group.get(name)), self._tags)

    def _read_calibration(self, frame: int) -> Calibration:
        """Read the calibration of `frame`.

        A Pixel Spacing equal to the detector spacing is uncorrected (PS3.3 10.7.1). Only the
        detector spacing is divided by the magnification factor: a Pixel Spacing without it may
        have been corrected already.
        """
        tags = self._tags
        if calibration := read_region_calibration(tags):
            return calibration
        spacing = _parse_spacing(
            self._get_functional_group("PixelMeasuresSequence", frame).get("PixelSpacing")
        )
        detector_spacing = _parse_spacing(
            self._get_functional_group("FramePixelDataPropertiesSequence", frame).get(
                "ImagerPixelSpacing"
            )
            or tags.get("NominalScannedPixelSpacing")
        )
        is_calibrated = bool(tags.get("PixelSpacingCalibrationType"))
        if spacing and (spacing != detector_spacing or is_calibrated):
            is_section = self._compute_plane(frame, spacing) is not None
            return replace(
                make_calibration(*spacing, CalibrationSource.PATIENT),
                is_patient_scale=is_calibrated or is_section or detector_spacing is not None,
            )
        if detector_spacing:
            calibration = make_calibration(*detector_spacing, CalibrationSource.DETECTOR)
            factor = tags.get("EstimatedRadiographicMagnificationFactor")
            if isinstance(factor, float) and 1 < factor <= MAX_MAGNIFICATION:
                return calibration.with_magnification(Magnification(float(factor), "DICOM"))
            return calibration
        aspect_ratio = _parse_spacing(tags.get("PixelAspectRatio"))
        return make_calibration(*aspect_ratio) if aspect_ratio else Calibration()

    def _read_itk_spacing(self, frame: int) -> tuple[float, float] | None:
        """Return `ImageHeader.itk_spacing` for `frame`: (x, y) in mm."""
        tags, measures = self._tags, self._get_functional_group("PixelMeasuresSequence", frame)
        sop_class, value = tags.get("SOPClassUID"), measures.get("PixelSpacing")
        if sop_class in IMAGER_SPACING_CLASSES:
            value = tags.get("ImagerPixelSpacing")
        elif sop_class == uid.RTImageStorage:
            value = tags.get("ImagePlanePixelSpacing")
        elif sop_class == uid.SecondaryCaptureImageStorage:
            value = value or tags.get("NominalScannedPixelSpacing")
        elif sop_class in UNIT_SPACING_CLASSES or (
            sop_class in FUNCTIONAL_GROUP_CLASSES and measures is tags
        ):
            value = None
        spacing = _parse_spacing(value)
        return spacing and spacing[::-1]

    def _compute_plane(self, frame: int, itk_spacing: tuple[float, float]) -> FloatArray | None:
        """Compute `ImageHeader.plane` for `frame`; None if it has no patient position.

        The first three direction cosines run along a row, the others down a column (PS3.3
        C.7.6.2.1.1).
        """
        if (pose := self._read_pose(frame)) is None:
            return None
        origin, cosines = pose
        column_direction, row_direction = cosines.reshape(2, 3)
        width, height = itk_spacing
        return np.array([row_direction * height, column_direction * width, origin])

    def _read_pose(self, frame: int) -> tuple[FloatArray, FloatArray] | None:
        """Read the (3,) position and the (6,) direction cosines of `frame`, if it has both."""
        origin = self._get_functional_group("PlanePositionSequence", frame).get(
            "ImagePositionPatient"
        )
        cosines = self._get_functional_group("PlaneOrientationSequence", frame).get(
            "ImageOrientationPatient"
        )
        if np.size(origin) != 3 or np.size(cosines) != 6:
            return None
        return np.array(origin, dtype=float), np.array(cosines, dtype=float)


def _is_document(tags: Dataset) -> bool:
    """Return whether the SOP class is a non-image one, such as a report or a directory."""
    sop_class = tags.get("SOPClassUID") or tags.file_meta.get("MediaStorageSOPClassUID")
    return bool(sop_class) and "Image" not in sop_class.name and len(tags) > 0


def _hash_element(tags: Dataset, name: str) -> bytes:
    """Return a hash of the UID `name`, which could otherwise identify the study."""
    value = getattr(tags.get_item(name), "value", None) or b""
    text = value if isinstance(value, bytes) else str(value).encode()
    return hashlib.sha256(text.strip(b"\0 ")).digest()


def _parse_first_number(value: Any) -> float:
    """Return the first number of an element's `value`; 0 if it is absent or malformed."""
    try:
        return float(np.ravel(value)[0])
    except IndexError, TypeError, ValueError:
        return 0.0


def _parse_spacing(value: Any) -> tuple[float, float] | None:
    if np.size(value) != 2 or not all(value):
        return None
    return float(value[0]), float(value[1])

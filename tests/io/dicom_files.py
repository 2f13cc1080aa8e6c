"""DICOM files for tests, with a fictitious identity that must not appear in any output."""

import imagecodecs
import numpy as np
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate

IDENTITY = {"PatientName": "Zyxwv^Qponm", "PatientID": "ID-8675309", "InstitutionName": "Qrstuv"}

ENCODERS = {
    uid.JPEGBaseline8Bit: lambda frame: imagecodecs.jpeg8_encode(frame, level=98),
    uid.JPEGExtended12Bit: lambda frame: imagecodecs.jpeg8_encode(frame, 100, bitspersample=12),
    uid.JPEGLosslessSV1: lambda frame: imagecodecs.jpeg8_encode(frame, lossless=True),
    uid.JPEGLSLossless: imagecodecs.jpegls_encode,
    uid.JPEG2000Lossless: lambda frame: imagecodecs.jpeg2k_encode(frame, codecformat="j2k"),
}


def make_sequence_item(**tags):
    dataset = Dataset()
    for name, value in tags.items():
        setattr(dataset, name, value)
    return dataset


def write_dicom(path, pixels, syntax=None, photometric="MONOCHROME2", bits=None, **tags):
    dataset = make_sequence_item(SOPClassUID=uid.SecondaryCaptureImageStorage, **IDENTITY)
    dataset.set_pixel_data(pixels, photometric, bits or 8 * pixels.itemsize)
    dataset.update(make_sequence_item(**tags))
    if syntax in ENCODERS:
        frames = pixels if "NumberOfFrames" in dataset else pixels[None]
        dataset.PixelData = encapsulate([ENCODERS[syntax](np.array(frame)) for frame in frames])
        dataset["PixelData"].VR = "OB"
    elif syntax == uid.RLELossless:
        dataset.compress(syntax)
    dataset.file_meta.TransferSyntaxUID = syntax or uid.ExplicitVRLittleEndian
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def write_dicom_series(directory, pixels, affine, series_uid="1.2.3", prefix="IM", **tags):
    """Write (slice, row, column) `pixels` with the RAS `affine` as CT slices; return their paths.

    Neither the file names nor the instance numbers follow the positions.
    """
    slice_step, row_step, column_step, origin = affine[:3].T * [-1, -1, 1]
    spacing = np.linalg.norm([row_step, column_step], axis=1)
    cosines = np.concatenate([column_step / spacing[1], row_step / spacing[0]])
    numbers = np.random.default_rng(0).permutation(len(pixels)).tolist()
    return [
        write_dicom(
            directory / f"{prefix}{number}",
            np.ascontiguousarray(pixels[index]),
            **{
                "SOPClassUID": uid.CTImageStorage,
                "Modality": "CT",
                "SeriesInstanceUID": series_uid,
                "InstanceNumber": number,
                "PixelSpacing": spacing.round(6).tolist(),
                "ImageOrientationPatient": cosines.round(6).tolist(),
                "ImagePositionPatient": (origin + index * slice_step).round(5).tolist(),
            }
            | tags,
        )
        for index, number in enumerate(numbers)
    ]

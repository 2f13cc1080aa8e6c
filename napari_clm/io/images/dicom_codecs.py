"""A pydicom decoding plugin that decodes the JPEG family with imagecodecs.

pydicom's own plugins for lossless and 12-bit JPEG need libjpeg's GPL wrapper, or GDCM.
"""

from typing import Any

import imagecodecs
from pydicom import uid
from pydicom.pixels import get_decoder
from pydicom.pixels.decoders.base import DecodeRunner

PLUGIN_NAME = "napari-clm"
MAX_SAMPLE_BYTES = 4
CODECS = {
    uid.JPEGExtended12Bit: "jpeg8",
    uid.JPEGLossless: "jpeg8",
    uid.JPEGLosslessSV1: "jpeg8",
    uid.JPEGLSLossless: "jpegls",
    uid.JPEGLSNearLossless: "jpegls",
    uid.JPEG2000Lossless: "jpeg2k",
    uid.JPEG2000: "jpeg2k",
    uid.HTJ2KLossless: "jpeg2k",
    uid.HTJ2KLosslessRPCL: "jpeg2k",
    uid.HTJ2K: "jpeg2k",
}


def register_plugin() -> None:
    """Register this module as a pydicom decoder for each transfer syntax in `CODECS`."""
    for syntax in CODECS:
        get_decoder(syntax).add_plugin(PLUGIN_NAME, (__name__, "decode_frame"))


def is_available(syntax: str) -> bool:
    """Return whether the transfer syntax is supported. Part of pydicom's plugin interface."""
    return syntax in CODECS


def decode_frame(source: bytes, runner: DecodeRunner) -> bytes:
    """Decode the compressed frame `source`, and update `runner` to describe the result."""
    codec = CODECS[runner.transfer_syntax]
    if b"\xff\xd9" not in source:  # Without the end marker, libjpeg pads and CharLS hangs.
        raise ValueError("the compressed frame is cut short")
    # Bound the output by the DICOM header's size, whatever size the compressed frame declares.
    buffer: Any = bytearray(
        runner.rows * runner.columns * runner.samples_per_pixel * MAX_SAMPLE_BYTES
    )
    if codec == "jpeg8":
        # Equal input and output color spaces leave the color conversion to pydicom.
        color_space = "GRAYSCALE" if runner.samples_per_pixel == 1 else "RGB"
        pixels = imagecodecs.jpeg8_decode(
            source, colorspace=color_space, outcolorspace=color_space, out=buffer
        )
    else:
        pixels = getattr(imagecodecs, f"{codec}_decode")(source, out=buffer)
    runner.set_option("bits_allocated", 8 * pixels.itemsize)
    if runner.samples_per_pixel > 1:
        runner.set_option("planar_configuration", 0)
    if runner.photometric_interpretation in ("YBR_ICT", "YBR_RCT"):
        runner.set_option("photometric_interpretation", "RGB")
    return pixels.tobytes()

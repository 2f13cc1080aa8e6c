"""Read the VOI transformation of a DICOM image (PS3.3 C.11.2), which is for display only."""

import math
from contextlib import suppress

import numpy as np
from pydicom import Dataset
from pydicom.errors import BytesLengthException

from napari_clm.core.display_window import CURVE_LENGTH, DisplayWindow

SIGMOID_EXTENT = 1.6  # In window widths from the center; the rest is under half a gray level.
THRESHOLD_WIDTH = 0.5  # Of a LINEAR window of width 1, which is a step between two integers.
MALFORMED_ELEMENT_ERRORS = (AttributeError, BytesLengthException, IndexError, TypeError, ValueError)


def read_voi_window(voi: Dataset, *, allow_curve: bool = True) -> DisplayWindow | None:
    """Read the first VOI LUT of `voi` or else its first window, in modality LUT output values.

    Without `allow_curve`, only a linear window is read. None if there is no valid one.
    """
    if allow_curve:
        with suppress(*MALFORMED_ELEMENT_ERRORS):
            return _read_lut(voi.VOILUTSequence[0])
    with suppress(*MALFORMED_ELEMENT_ERRORS):
        window = _read_center_and_width(voi)
        return window if allow_curve or window.curve is None else None
    return None


def _read_center_and_width(voi: Dataset) -> DisplayWindow:
    center, width = (float(np.ravel(value)[0]) for value in (voi.WindowCenter, voi.WindowWidth))
    function = voi.get("VOILUTFunction") or "LINEAR"
    if not math.isfinite(center + width) or width <= 0 or (function == "LINEAR" and width < 1):
        raise ValueError(f"invalid {function} window: center {center}, width {width}")
    curve = None
    if function == "SIGMOID":
        offsets = np.linspace(-SIGMOID_EXTENT, SIGMOID_EXTENT, CURVE_LENGTH)
        curve, width = tuple((1 / (1 + np.exp(-4 * offsets))).tolist()), 2 * SIGMOID_EXTENT * width
    elif function != "LINEAR_EXACT":
        center, width = center - 0.5, (width - 1) or THRESHOLD_WIDTH
    return DisplayWindow((center - width / 2, center + width / 2), curve)


def _read_lut(item: Dataset) -> DisplayWindow:
    """Resample a VOI LUT over the input range in which it varies."""
    entry_count, first_input, bit_count = item.LUTDescriptor
    entry_count, data = entry_count or 2**16, item.LUTData
    if isinstance(data, bytes):
        word_type = ">u2" if item.original_encoding[1] is False else "<u2"
        data = np.frombuffer(data, word_type if len(data) >= 2 * entry_count else np.uint8)
    if len(data) < entry_count or not 1 <= bit_count <= 16:
        raise ValueError(f"LUTDescriptor {item.LUTDescriptor} does not fit {len(data)} entries")
    brightness = np.minimum(np.array(data, float)[:entry_count] / (2**bit_count - 1), 1)
    step_indices = np.flatnonzero(np.diff(brightness))
    start, stop = int(step_indices[0]), int(step_indices[-1]) + 1
    curve = np.interp(np.linspace(start, stop, CURVE_LENGTH), np.arange(entry_count), brightness)
    return DisplayWindow((first_input + start, first_input + stop), tuple(curve.tolist()))

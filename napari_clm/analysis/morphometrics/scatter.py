"""The data of a scatter plot of images, for both the dock and saved figures."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from napari_clm.core.frozen_model import FloatArray, IntArray
from napari_clm.io.image_table import parse_numeric_column

# Okabe and Ito's colorblind-safe palette; all are visible on both white and dark backgrounds.
GROUP_COLORS = ("#56b4e9", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#0072b2", "#b8a800")
RANGE_COLORS = ("#6a51b0", "#3b7bbf", "#21a585", "#86c443", "#e8c51c")  # Ordered by lightness.
OTHER_COLOR, MISSING_COLOR = "#a6761d", "#999999"


@dataclass(frozen=True, eq=False)
class ScatterSeries:
    """The images that share a color. `label` is empty if the plot has no legend."""

    label: str
    color: str
    indices: IntArray


@dataclass(frozen=True, eq=False)
class Scatter:
    """One point for each image, at the (images,) arrays `x` and `y`."""

    x_label: str
    y_label: str
    x: FloatArray
    y: FloatArray
    legend_title: str
    series: tuple[ScatterSeries, ...]
    has_equal_scales: bool


def split_series(cells: Sequence[str] | None, image_count: int) -> tuple[ScatterSeries, ...]:
    """Split the images by the value of `cells`, or with None make a single series.

    If there are more values than colors, numbers are split at their quintiles, and of other
    values the least frequent share one series.
    """
    if cells is None:
        return (ScatterSeries("", GROUP_COLORS[0], np.arange(image_count)),)
    array = np.array(cells)
    names, counts = np.unique(array[array != ""], return_counts=True)
    frequent_names = np.sort(names[np.argsort(-counts, kind="stable")[: len(GROUP_COLORS)]])
    masks = [
        (str(name), color, array == name)
        for name, color in zip(frequent_names, GROUP_COLORS, strict=False)
    ]
    masks.append(("(other)", OTHER_COLOR, (array != "") & ~np.isin(array, frequent_names)))
    is_missing = array == ""
    if len(names) > len(GROUP_COLORS):
        with suppress(ValueError):
            values = parse_numeric_column(cells)
            is_missing = np.isnan(values)
            edges = np.nanquantile(values, np.linspace(0, 1, len(RANGE_COLORS) + 1))
            bins = np.where(is_missing, -1, np.searchsorted(edges[1:-1], values))
            masks = [
                (f"{low:.4g} to {high:.4g}", RANGE_COLORS[index], bins == index)
                for index, (low, high) in enumerate(pairwise(edges))
            ]
    masks.append(("(no value)", MISSING_COLOR, is_missing))
    return tuple(
        ScatterSeries(label, color, mask.nonzero()[0]) for label, color, mask in masks if mask.any()
    )

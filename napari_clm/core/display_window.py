"""The mapping from an image's intensities to the gray levels that are displayed."""

from typing import NamedTuple

CURVE_LENGTH = 256


class DisplayWindow(NamedTuple):
    """The display mapping that an image file recommends. It never affects a search or a label.

    Attributes
    ----------
    limits : (low, high)
        Intensities of `Image.pixels`, with low < high. Values beyond them are clipped.
    curve : tuple of float, optional
        The brightness, from 0 to 1, at `CURVE_LENGTH` evenly spaced intensities from low to high.
        None for a linear ramp.
    """

    limits: tuple[float, float]
    curve: tuple[float, ...] | None = None

    def invert_intensity(self, offset: float) -> DisplayWindow:
        """Return the window that shows ``offset - intensity`` as this one's negative."""
        low, high = self.limits
        curve = self.curve and tuple(1 - brightness for brightness in reversed(self.curve))
        return DisplayWindow((offset - high, offset - low), curve)

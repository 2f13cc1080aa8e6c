"""Check digits that reveal an edited coordinate in a table of predictions.

People correct `x` and `y` in a spreadsheet and leave `sigma` filled, so the row still looks
predicted. The fifth and sixth decimals of `sigma`, far below its precision, therefore hold a
checksum of the coordinates. Unlike a separate file, it survives renaming, sorting and re-saving.
"""

import math
import zlib

SIGMA_DECIMALS = 4  # The two check digits follow these.
CHECKSUMS = [value for value in range(100) if value % 10]  # A trailing zero would be dropped.


def append_check_digits(sigma: float, *coordinates: float) -> float:
    """Return `sigma`, changed by under 0.0001, with the check digits of x, y and any z."""
    if not math.isfinite(sigma):
        return sigma
    digits = math.floor(sigma * 10**SIGMA_DECIMALS) * 100 + _compute_checksum(coordinates)
    return float(digits / 10 ** (SIGMA_DECIMALS + 2))


def is_edited(sigma: float, *coordinates: float) -> bool:
    """Test whether `sigma` has the check digits of other `coordinates` (x, y and any z)."""
    if not math.isfinite(sigma) or round(sigma, SIGMA_DECIMALS + 2) != sigma:
        return False
    checksum = round(sigma * 10 ** (SIGMA_DECIMALS + 2)) % 100
    return checksum in CHECKSUMS and checksum != _compute_checksum(coordinates)


def _compute_checksum(coordinates: tuple[float, ...]) -> int:
    text = " ".join(f"{value:z.4f}" for value in coordinates)
    return CHECKSUMS[zlib.crc32(text.encode()) % len(CHECKSUMS)]

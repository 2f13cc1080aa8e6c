"""The outputs of `predict` and `track`: the prediction table, overlay paths and a summary."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, Self

from napari_clm.core.errors import ClmError, FileError
from napari_clm.core.example import ImageSource
from napari_clm.core.formatting import format_count
from napari_clm.core.scheme import Scheme
from napari_clm.io.atomic import Paths, validate_output_path, write_atomically
from napari_clm.io.formats.check_digits import append_check_digits
from napari_clm.io.formats.codecs.long_csv import DECIMALS
from napari_clm.io.formats.provenance import format_reason_cells
from napari_clm.io.tables import format_csv
from napari_clm.io.validation import require_utf8_name
from napari_clm.methods.fit import Fit

if TYPE_CHECKING:
    import pandas as pd

OVERLAY_SUFFIX = ".overlay.jpg"


@dataclass(frozen=True)
class BatchSummary:
    """The outcome of a batch run.

    Attributes
    ----------
    located
        The number of images in the output.
    resumed
        How many of those were taken from an earlier run.
    review
        The names of the images that need manual review.
    failures
        An error for each image that could not be searched.
    """

    located: int
    resumed: int = 0
    review: tuple[str, ...] = ()
    failures: tuple[ClmError, ...] = ()

    def __str__(self) -> str:
        total_count = self.located + len(self.failures)
        parts = [f"Located {self.located:,} of {format_count(total_count, 'image')}"]
        if self.resumed:
            parts[0] += f" ({self.resumed:,} in an earlier run)"
        if self.located:
            parts.append(f"{len(self.review):,} marked for review")
        if self.failures:
            parts.append(f"{len(self.failures):,} failed")
        return "; ".join(parts) + "."


@dataclass(frozen=True)
class PredictionColumns:
    """The columns of one prediction table, in a CSV file or a data frame.

    Attributes
    ----------
    has_frames
        Whether there is a `frame` column: some file of the batch has several frames.
    has_mirrored
        Whether there is a `mirrored` column: some image of the batch is marked as mirrored.
    """

    landmarks: tuple[str, ...]
    has_frames: bool
    ndim: int = 2
    has_mirrored: bool = False

    @classmethod
    def from_sources(cls, scheme: Scheme, sources: Sequence[ImageSource]) -> Self:
        """Create the columns for the landmarks of `scheme` and the batch `sources`."""
        has_frames = any(source.frame is not None for source in sources)
        return cls(scheme.landmarks, has_frames, scheme.ndim, any(s.mirrored for s in sources))

    @property
    def axes(self) -> str:
        """The names of the coordinate columns, one letter each."""
        return "xyz"[: self.ndim]

    @property
    def names(self) -> tuple[str, ...]:
        frame = ["frame"] * self.has_frames
        provenance = ["sigma", "review", "review_reason", *["mirrored"] * self.has_mirrored]
        return ("image", "landmark", *self.axes, *frame, *provenance)

    def compute_values(self, source: ImageSource, fit: Fit) -> dict[str, list[Any]]:
        """Compute one image's rows, as a list per column. Lengths are in pixels or world mm."""
        landmark_count = len(self.landmarks)
        points = fit.points if self.ndim == 3 else fit.points[:, ::-1]
        values = {
            "image": [source.name] * landmark_count,
            "landmark": list(self.landmarks),
            **dict(zip(self.axes, points.T.tolist(), strict=True)),
            "frame": [source.frame] * landmark_count,
            "mirrored": [int(source.mirrored)] * landmark_count,
            "sigma": fit.sigma.tolist(),
            "review": [int(fit.review)] * landmark_count,
            "review_reason": format_reason_cells(fit.review_reasons, landmark_count),
        }
        return {name: values[name] for name in self.names}

    def format_rows(self, source: ImageSource, fit: Fit) -> str:
        """Format one image's rows as lines of CSV."""
        require_utf8_name(source.name)
        values = self.compute_values(source, fit)
        for axis in self.axes:
            values[axis] = [round(value, DECIMALS) for value in values[axis]]
        coordinates = (values[axis] for axis in self.axes)
        values["sigma"] = list(map(append_check_digits, values["sigma"], *coordinates, strict=True))
        return format_csv(zip(*values.values(), strict=True))

    def append_mirror_mark(self, rows: str, is_mirrored: bool) -> str:
        """Add the `mirrored` cell, if the table has one, to `rows` that were formatted without."""
        if not self.has_mirrored:
            return rows
        return re.sub(r'("[^"]*")|\n', lambda match: match[1] or f",{is_mirrored:d}\n", rows)

    def write_csv(self, path: Path, formatted_rows: Iterable[str]) -> None:
        """Write the header and the results of `format_rows`, atomically."""
        with (
            write_atomically(path) as temporary,
            temporary.open("w", encoding="utf-8", newline="") as file,
        ):
            file.write(format_csv([self.names]))
            file.writelines(formatted_rows)

    def create_data_frame(self, values_by_image: Iterable[dict[str, list[Any]]]) -> pd.DataFrame:
        """Join the results of `compute_values`."""
        import pandas as pd

        columns: dict[str, Any] = {name: [] for name in self.names}
        for values in values_by_image:
            for name, column in columns.items():
                column.extend(values[name])
        if self.has_frames:
            columns["frame"] = pd.array(columns["frame"], dtype="Int64")
        # An empty cell is a missing value, as it is when pandas reads the CSV.
        reasons = [cell or None for cell in columns["review_reason"]]
        columns["review_reason"] = pd.array(reasons, dtype="str")
        return pd.DataFrame(columns)


def validate_batch_output(output: Path, sources: Sequence[ImageSource], inputs: Paths = ()) -> None:
    """Refuse an `output` that is not a .csv file, or would replace an input or labels."""
    validate_output_path(output, [*inputs, *(source.path for source in sources if source.path)])
    if output.suffix.lower() != ".csv":
        raise FileError(output, "must end in .csv; convert turns that into any other format")


def get_overlay_path(directory: Path, source: ImageSource) -> Path:
    """Mirror the image's relative path under `directory`, never leaving it."""
    name = source.name if source.frame is None else f"{source.name}.{source.frame:04}"
    parts = PurePosixPath(name.replace("\\", "/").replace(":", "_") + OVERLAY_SUFFIX).parts
    return directory.joinpath(*(part for part in parts if part.strip("/.")))

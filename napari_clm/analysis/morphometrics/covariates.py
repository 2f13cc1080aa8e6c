"""The per-image variables of a shape analysis, and the subjects that its tests respect."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from napari_clm.analysis.morphometrics.effects import MAX_GROUPS
from napari_clm.core.errors import ClmError
from napari_clm.core.frozen_model import FloatArray, IntArray
from napari_clm.core.visit import VISIT_COLUMNS
from napari_clm.io.formats.records import Record, normalize_name
from napari_clm.io.image_table import ImageTable, parse_numeric_column

SUBJECT_HEADING = re.compile(r"(subject|patient|participant|individual|animal)( ?id)?")
# The shape table's own columns. A covariate of such a name gets a suffix.
RESERVED_HEADING = re.compile(
    r"image|frame|(log_)?centroid_size|PC\d+|proc_[xyz]_.*|size_unit|calibration|mirrored|"
    r"points|review|review_reason|estimated|imputed"
)


@dataclass(frozen=True, eq=False)
class Covariates:
    """Text columns with one cell for each image of a sample.

    Attributes
    ----------
    columns : dict of str to list of str
        By heading. An empty cell is a missing value.
    subjects : (images,) array
        Equal for the images of one subject.
    notes : tuple of str
    """

    columns: dict[str, list[str]]
    subjects: IntArray
    notes: tuple[str, ...] = ()

    @classmethod
    def from_records(
        cls, records: Sequence[Record], table: ImageTable | None, subject_column: str | None
    ) -> Self:
        """Combine the records' visits with `table`, whose values take precedence.

        Subjects come from `subject_column`, by default "subject" or a synonym. Without a value
        there, an image shares its subject only with the other frames of its file.
        """
        visit_values = zip(*(record.visit for record in records), strict=True)
        columns = {
            heading: ["" if value is None else str(value) for value in values]
            for heading, values in zip(VISIT_COLUMNS, visit_values, strict=True)
            if any(value is not None for value in values)
        }
        for heading, cells in table.columns.items() if table else ():
            name = f"{heading} (covariate)" if RESERVED_HEADING.fullmatch(heading) else heading
            visit_name = normalize_name(heading).replace(" ", "_")
            if visit_name in VISIT_COLUMNS and visit_name in columns:
                name = visit_name
            defaults = columns.get(name, cells)
            columns[name] = [cell or default for cell, default in zip(cells, defaults, strict=True)]
        covariates = cls(columns, np.arange(len(records)), table.notes if table else ())
        subject_column = subject_column or next(
            (name for name in columns if SUBJECT_HEADING.fullmatch(normalize_name(name))), None
        )
        labels = covariates.get_cells(subject_column) if subject_column else [""] * len(records)
        index_by_key: dict[tuple[str, str], int] = {}
        subjects = [
            index_by_key.setdefault((label, "" if label else record.image), len(index_by_key))
            for label, record in zip(labels, records, strict=True)
        ]
        return cls(columns, np.array(subjects), covariates.notes)

    def get_cells(self, column: str) -> list[str]:
        """Return the cells of `column`, ignoring case and separators if none has that heading."""
        matches = (name for name in self.columns if normalize_name(name) == normalize_name(column))
        if (heading := column if column in self.columns else next(matches, None)) is None:
            raise ClmError(
                f"There is no column {column!r}; "
                + (
                    f"the columns are {', '.join(self.columns)}."
                    if self.columns
                    else "give a table of covariates with --covariates."
                )
            )
        return self.columns[heading]

    def parse_values(self, column: str) -> FloatArray:
        """Return the (images,) numbers of `column`, with NaN for a missing value."""
        try:
            return parse_numeric_column(self.get_cells(column))
        except ValueError as error:
            raise ClmError(f"The column {column!r} must hold numbers: {error}.") from error

    def list_factors(self) -> list[str]:
        """List the columns that define groups to compare: few values, and several subjects each."""
        factors = []
        for heading, cells in self.columns.items():
            pairs = {pair for pair in zip(cells, self.subjects.tolist(), strict=True) if pair[0]}
            if 2 <= len({cell for cell, _ in pairs}) <= min(MAX_GROUPS, len(pairs) / 2):
                factors.append(heading)
        return factors

    def is_numeric(self, column: str) -> bool:
        """Return whether `column` has a number, and no other text."""
        try:
            return bool(np.isfinite(parse_numeric_column(self.columns[column])).any())
        except ValueError:
            return False

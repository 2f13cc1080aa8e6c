"""3D Slicer's older .fcsv, whose header comments give its axes and columns."""

import csv
import re

import numpy as np

from napari_clm.io.formats.codecs.slicer_common import from_world, to_world
from napari_clm.io.formats.codecs.slicer_points import TO_LPS, ControlPoint
from napari_clm.io.formats.context import FormatContext
from napari_clm.io.formats.records import Annotations
from napari_clm.io.numbers import NumberParser
from napari_clm.io.tables import format_csv, unescape_cell

COLUMNS = "id,x,y,z,ow,ox,oy,oz,vis,sel,lock,label,desc,associatedNodeID"
SYSTEMS = {"0": "RAS", "1": "LPS"}
# Slicer 5 adds two fields that its header does not name. The first is the point's status.
UNDEFINED, DEFINED, SKIPPED = "0", "2", "3"


def read_annotations(context: FormatContext) -> Annotations:
    """Read the control points, by the file's own list of columns."""
    # Slicer leaves a stray carriage return in mid-line when it saves a file from Windows again.
    text = context.path.read_bytes().decode("utf-8-sig").replace("\r,", ",")
    header = {"coordinatesystem": "RAS", "columns": COLUMNS}
    points, parser = [], NumberParser(["0.5"])
    for number, line in enumerate(re.split(r"\r\n?|\n", text), 1):
        if setting := re.match(r"\s*#\s*(\w+)\s*=(.*)", line):
            header[setting[1].lower()] = setting[2].strip(" ,\t")
        if not line.strip(" ,\t") or line.lstrip().startswith("#"):
            continue
        system = header["coordinatesystem"].upper()
        if (system := SYSTEMS.get(system, system)) not in TO_LPS:
            raise context.make_error(f"its coordinate system, {system}, is neither LPS nor RAS")
        columns = [name.strip().lower() for name in header["columns"].split(",")]
        cells = [unescape_cell(cell) for cell in next(csv.reader([line], skipinitialspace=True))]
        row = dict(zip([*columns, "status"], cells, strict=False))
        if not row.keys() >= set("xyz"):
            raise context.make_error("has no x, y and z, separated by commas", number)
        status = row.get("status") or DEFINED
        cells = [row[axis] if status == DEFINED else "" for axis in "xyz"]
        position = np.multiply(context.parse_numbers(cells, number, parser), TO_LPS[system])
        label, description = row.get("label", ""), row.get("desc", "")
        points.append(ControlPoint(label, position, description, status == SKIPPED))
    return from_world(context, points)


def serialize_annotations(annotations: Annotations, context: FormatContext) -> bytes:
    """Serialize the one record of `annotations` as a Slicer 5 fiducial list in LPS."""
    rows = []
    for number, point in enumerate(to_world(annotations, context), 1):
        unplaced = SKIPPED if point.skipped else UNDEFINED
        status = unplaced if np.isnan(point.position).any() else DEFINED
        display_fields = (0, 0, 0, 1, 1, 1, 0)  # Unrotated, visible, selected, unlocked.
        label = " ".join(point.label.splitlines())
        position = np.nan_to_num(point.position)
        rows.append([number, *position, *display_fields, label, point.description, "", status, 0])
    header = (
        f"# Markups fiducial file version = 5.0\n# CoordinateSystem = LPS\n# columns = {COLUMNS}\n"
    )
    return (header + format_csv(rows)).encode()

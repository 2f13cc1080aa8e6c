"""menpo's ljson, versions 2 and 3: (y, x) from 0, with null for a missing point.

menpo ignores an image's EXIF orientation.
"""

import json
import math

from napari_clm.io.formats.context import FormatContext
from napari_clm.io.formats.grids import get_stored_grid, resolve_grid
from napari_clm.io.formats.outlines import build_outlines, list_outline_edges
from napari_clm.io.formats.provenance import (
    PROVENANCE_FIELDS,
    apply_provenance,
    format_provenance,
    has_provenance,
)
from napari_clm.io.formats.records import Annotations, get_names_if_unique, make_numbered_names

PROVENANCE_KEY = "napari-clm"  # menpo reads only the keys labels and landmarks of a group.


def read_annotations(context: FormatContext) -> Annotations:
    """Read the landmark group that the option `instance` selects; by default the first."""
    document = context.read_json()
    if (version := document.get("version")) not in (2, 3):
        raise context.make_error(f"is ljson version {version}; versions 2 and 3 are read")
    groups = document["groups"] if version == 3 else {"LJSON": document}
    group_names, group_number = list(groups), context.options.instance or 1
    if group_number > len(group_names):
        raise context.make_error(
            f"has {len(group_names)} groups of landmarks, so none numbered {group_number}"
        )
    group = groups[group_names[group_number - 1]]
    record = context.make_record([point or (None, None) for point in group["landmarks"]["points"]])
    record = resolve_grid(context, record, "ignored").map_to_upright(record)
    fields = group.get(PROVENANCE_KEY, {})
    record = apply_provenance(record, *(str(fields.get(name, "")) for name in PROVENANCE_FIELDS))
    count = len(record.landmarks)
    name_by_index: dict[int, str] = {}
    labels = {}
    for label in group.get("labels") or ():
        labels[frozenset(label["mask"])] = label["label"]
        if len(label["mask"]) == 1:
            name_by_index.setdefault(label["mask"][0], label["label"])
    names = get_names_if_unique(name_by_index.get(index, "") for index in range(count))
    edges = group["landmarks"].get("connectivity") or ()
    outlines = build_outlines(edges, names or make_numbered_names(count), labels)
    note = (
        f"Read group {group_names[group_number - 1]!r} of {len(group_names)}; --instance takes "
        "another."
    )
    return context.make_annotations(
        [record], names, outlines, [note] if len(group_names) > 1 else []
    )


def serialize_annotations(annotations: Annotations, context: FormatContext) -> bytes:
    """Serialize the one record of `annotations` as ljson version 3."""
    (record,), scheme = annotations.records, annotations.scheme
    record = get_stored_grid(context, record).map_from_upright(record)
    masks = {name: [index] for index, name in enumerate(scheme.landmarks)}
    for outline in scheme.outlines:
        masks.setdefault(outline.name, scheme.get_indices(outline.landmarks).tolist())
    points = [
        [None, None] if math.isnan(y) else [y, x] for y, x in record.landmarks.points.tolist()
    ]
    group: dict[str, object] = {
        "labels": [{"label": label, "mask": mask} for label, mask in masks.items()],
        "landmarks": {"points": points, "connectivity": list_outline_edges(scheme)},
    }
    if has_provenance([record]):
        group[PROVENANCE_KEY] = format_provenance(record)
    return json.dumps({"version": 3, "groups": {"LJSON": group}}, indent=1).encode()

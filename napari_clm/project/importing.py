"""Build the edits that import labels, image attributes and another project's raters."""

from collections.abc import Iterable, Mapping
from itertools import count

from napari_clm.core.errors import FileError
from napari_clm.core.image import Calibration
from napari_clm.core.landmarks import Landmarks
from napari_clm.core.regions import mark_derived
from napari_clm.core.scheme import Scheme
from napari_clm.core.visit import Visit
from napari_clm.io.images import compute_file_digest
from napari_clm.project.landmark_operations import merge_landmarks
from napari_clm.project.records import Labels
from napari_clm.project.store import Project, keys
from napari_clm.project.store.edits import AttributeEdit, Edit, LabelEdit
from napari_clm.project.volume_mode import require_same_ndim


def build_label_edits(
    project: Project, scheme: Scheme, labels_by_rater: Mapping[str, Mapping[int, Labels]]
) -> list[Edit]:
    """Build the edits that overlay imported labels on those of `project`.

    Landmarks of `scheme` that the project lacks are added to its scheme.

    Parameters
    ----------
    labels_by_rater
        By rater and then by image id, with landmarks in the order of `scheme`.
    """
    require_same_ndim(scheme, project.scheme)
    edits: list[Edit] = []
    old_scheme = stored_scheme = project.stored_scheme
    if (merged_scheme := _merge_schemes(old_scheme.scheme, scheme)) != old_scheme.scheme:
        edit, stored_scheme = project.build_scheme_edit(merged_scheme, {})
        edits.append(edit)
    for rater, labels_by_image in labels_by_rater.items():
        for image_id, incoming in labels_by_image.items():
            before = project.get_labels(image_id, rater, stored_scheme)
            landmarks: Landmarks = incoming.landmarks
            if scheme.landmarks != merged_scheme.landmarks:
                landmarks = landmarks.reorder_landmarks(scheme.landmarks, merged_scheme.landmarks)
            landmarks = merge_landmarks(before.landmarks, landmarks)
            accepted = before.accepted or (incoming.accepted and bool(landmarks.states.any()))
            if (after := Labels(landmarks, accepted)) != before:
                edits.append(LabelEdit(image_id, rater, stored_scheme.ids, before, after))
    return edits


def build_image_edits(
    project: Project, image_ids: Iterable[int], name: str, value: object
) -> list[Edit]:
    """Build an edit that sets the attribute `name` on each image where it differs from `value`.

    `name` is "mirrored", "excluded", "needs_review", "review_reason", "calibration",
    "magnification" or "note".
    """
    if isinstance(value, Calibration):
        value = [[float(spacing) for spacing in value.spacing], value.source.value]
    edits = (
        AttributeEdit(image_id, name, project.get_attribute(image_id, name), value or None)
        for image_id in image_ids
    )
    return [edit for edit in edits if edit.before != edit.after]


def build_visit_edits(project: Project, visits: Mapping[int, Visit]) -> list[Edit]:
    """Build the edits that replace the visit of each image id in `visits`."""
    edits = (
        AttributeEdit(image_id, name, project.get_attribute(image_id, name), value)
        for image_id, visit in visits.items()
        for name, value in zip(keys.VISIT, visit, strict=True)
    )
    return [edit for edit in edits if edit.before != edit.after]


def collect_rater_labels(
    source_project: Project, project: Project, reserved_names: Iterable[str]
) -> dict[str, dict[int, Labels]]:
    """Return the labels of `source_project` by rater and by image id in `project`.

    A rater whose name is in `reserved_names` gets a numbered name. Raises `FileError` if no
    labelled image matches an image of `project`.
    """
    id_map = _match_images(source_project, project)
    used_names = set(reserved_names)
    labels_by_rater = {}
    for rater, labels in source_project.get_all_labels().items():
        if matched_labels := {
            id_map[image_id]: image_labels
            for image_id, image_labels in labels.items()
            if image_id in id_map
        }:
            numbered_names = (f"{rater} ({number})" for number in count(2))
            name = (
                rater
                if rater not in used_names
                else next(candidate for candidate in numbered_names if candidate not in used_names)
            )
            used_names.add(name)
            labels_by_rater[name] = matched_labels
    if not labels_by_rater:
        raise FileError(source_project.path, "has no labels on any of this project's images")
    return labels_by_rater


def _match_images(source_project: Project, project: Project) -> dict[int, int]:
    """Map image ids in `source_project` to ids in `project`.

    Images are matched by digest, and by name only if `source_project` stored no digest.
    """
    source_digests, target_digests = source_project.get_file_digests(), project.get_file_digests()
    images = [
        image for image in project.list_images(all_slices=True) if not project.is_missing(image)
    ]
    images_by_name = {(image.name, image.frame): image for image in images}
    ids_by_digest: dict[tuple[str, int | None], int] = {}
    id_map, ndim = {}, project.scheme.ndim
    for image in source_project.list_images():
        digest, name_match = (
            source_digests.get(image.id),
            images_by_name.get((image.name, image.frame)),
        )
        if name_match and (digest is None or digest == compute_file_digest(name_match.path, ndim)):
            id_map[image.id] = name_match.id
        elif digest is not None:
            ids_by_digest = ids_by_digest or {
                (
                    target_digests.get(target.id) or compute_file_digest(target.path, ndim),
                    target.frame,
                ): target.id
                for target in images
            }
            if (digest, image.frame) in ids_by_digest:
                id_map[image.id] = ids_by_digest[digest, image.frame]
    return id_map


def _merge_schemes(scheme: Scheme, incoming: Scheme) -> Scheme:
    if not scheme.landmarks:
        return incoming
    new_names = [name for name in incoming.landmarks if name not in scheme.index_by_name]
    derived = {outline.name: outline for outline in incoming.outlines if outline.derived}
    old_names = {outline.name for outline in scheme.outlines}
    new_outlines = [outline for name, outline in derived.items() if name not in old_names]
    merged = scheme.replace(
        landmarks=[*scheme.landmarks, *new_names], outlines=[*scheme.outlines, *new_outlines]
    )
    return mark_derived(merged, derived)

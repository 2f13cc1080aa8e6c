"""Detect landmark files that were edited after a project imported them."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from napari_clm.core.errors import FileError
from napari_clm.core.frozen_model import BoolArray
from napari_clm.core.landmarks import Landmarks, LandmarkState
from napari_clm.core.scheme import Scheme
from napari_clm.io.formats import Annotations, matching, read_landmarks
from napari_clm.io.formats.image_resolver import ImageResolver
from napari_clm.io.formats.reading import LANDMARKS_FILE, find_file_case_insensitive
from napari_clm.io.images import compute_file_digest
from napari_clm.project.landmark_operations import compute_consensus
from napari_clm.project.store.keys import LANDMARK_FILE_DIGESTS

if TYPE_CHECKING:
    from napari_clm.project.store import Project

POSITION_TOLERANCE = 0.01  # Pixels: exports and spreadsheets round coordinates.


@dataclass(frozen=True)
class ExternalEdits:
    """The points of one landmark file that the project has never held.

    Attributes
    ----------
    path
        The landmark file.
    annotations
        A record for each image that differs. Its other landmarks are unplaced.
    """

    path: Path
    annotations: Annotations

    @property
    def image_names(self) -> list[str]:
        return [record.image for record in self.annotations.records]


def record_file_digests(project: Project, paths: Iterable[Path]) -> None:
    """Mark the present content of these landmark files as imported or dismissed."""
    digests = {
        path.absolute().relative_to(project.directory).as_posix(): compute_file_digest(path)
        for path in paths
        if path.absolute().is_relative_to(project.directory)
    }
    known_digests = project.get_preference(LANDMARK_FILE_DIGESTS, {})
    if known_digests | digests != known_digests:
        project.set_preference(LANDMARK_FILE_DIGESTS, known_digests | digests)


def find_external_edits(project: Project) -> list[ExternalEdits]:
    """Compare the directory's landmarks.csv, and each file imported from it, with `project`.

    A file that cannot be read without options is skipped, since it was never imported
    automatically.
    """
    if not project.directory.is_dir():
        return []
    digests: dict[str, str] = project.get_preference(LANDMARK_FILE_DIGESTS, {})
    paths = {name: project.directory / name for name in digests}
    if default_path := find_file_case_insensitive(project.directory, LANDMARKS_FILE):
        paths[default_path.name] = default_path
    edits = []
    for name, path in paths.items():
        with suppress(FileError):
            if compute_file_digest(path) != digests.get(name):
                annotations = _read_differences(project, path, is_known_edit=name in digests)
                edits += [ExternalEdits(path, annotations)] if annotations.records else []
    return edits


def _read_differences(project: Project, path: Path, is_known_edit: bool) -> Annotations:
    """Read `path`, keeping only the points that no revision of any rater has.

    Without `is_known_edit`, a name that the scheme lacks is taken for a renamed or removed
    landmark and not for a new one.
    """
    images = {(image.name, image.frame): image for image in project.list_images(all_slices=True)}
    resolver = ImageResolver(project.directory, images=[image.file for image in images.values()])
    annotations = matching.resolve_images(read_landmarks([path], resolver=resolver), resolver)
    if annotations.scheme.ndim != project.scheme.ndim:
        return replace(annotations, records=())
    matches = matching.suggest_names(annotations, project.scheme)
    names = [
        match or (name if is_known_edit and annotations.has_names else "")
        for name, match in zip(annotations.scheme.landmarks, matches, strict=True)
    ]
    scheme = Scheme(landmarks=tuple(filter(None, names)), ndim=project.scheme.ndim)
    labels_by_rater = project.get_all_labels()

    def iter_versions(image_id: int) -> Iterator[Landmarks]:
        image_labels = [
            labels[image_id] for labels in labels_by_rater.values() if image_id in labels
        ]
        yield from (labels.landmarks for labels in image_labels)
        if accepted := [labels.landmarks for labels in image_labels if labels.accepted]:
            yield compute_consensus(accepted)
        yield from project.list_label_versions(image_id)

    records = []
    for record in annotations.map_to_scheme(scheme, names).records:
        if (image := images.get((record.image, record.frame))) is None:
            continue
        landmarks = record.landmarks
        is_new = (landmarks.states != LandmarkState.UNPLACED) & ~landmarks.is_predicted
        for version in iter_versions(image.id):
            version = version.reorder_landmarks(project.scheme.landmarks, scheme.landmarks)
            if not (is_new := is_new & ~_match_points(landmarks, version)).any():
                break
        if is_new.any():
            records.append(replace(record, landmarks=landmarks.select_points(is_new)))
    return replace(annotations, scheme=scheme, records=tuple(records))


def _match_points(first: Landmarks, second: Landmarks) -> BoolArray:
    are_close = np.isclose(first.points, second.points, 0, POSITION_TOLERANCE, equal_nan=True)
    return np.asarray(are_close.all(axis=1))

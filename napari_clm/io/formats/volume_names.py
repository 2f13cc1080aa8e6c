"""Find the volume of a landmark file that is not named exactly like it."""

import re
from pathlib import Path, PurePosixPath

from napari_clm.io.formats.image_resolver import ImageResolver
from napari_clm.io.formats.options import OptionError
from napari_clm.io.images import ImageFile
from napari_clm.io.images.registry import strip_image_suffix

BIDS_ENTITY_PATTERN = re.compile(r"(?:^|_)([a-z]+)-([a-z0-9]+)(?=_|$)")
# In a landmark file's name, these describe the landmarks rather than the scan.
DERIVATIVE_ENTITIES = ("desc", "space")
ANATOMICAL_SUFFIX = "t1w"  # AFIDs are placed on this scan unless their name says otherwise.


def find_related_volume(
    resolver: ImageResolver, annotation_path: Path, name: str
) -> ImageFile | None:
    """Return the volume that the inferred image `name` in `annotation_path` refers to, or None.

    The first rule that has a candidate applies: the same BIDS subject; a stem that `name` extends,
    as skull_01 for skull_01_lm; the only volume beside or below a file that is alone in its
    directory. Several candidates raise `OptionError`.
    """
    stem, volumes = _get_stem(name), list(resolver.volumes.iter_files())
    if "sub" in _parse_entities(stem):
        candidates = _match_bids_entities(stem, volumes)
    else:
        candidates = _match_stem_prefix(stem, volumes)
    directory = annotation_path.absolute().parent
    nearby = [v for v in candidates or volumes if v.path.absolute().is_relative_to(directory)]
    if candidates:
        candidates = nearby or candidates
    elif _is_only_landmark_file(annotation_path, name) and "sub" not in _parse_entities(stem):
        candidates = nearby or (volumes if len(volumes) == 1 else [])
        candidates = candidates if len(candidates) == 1 else []
    if len(candidates) > 1:
        reason = f"could belong to {candidates[0].name} or {candidates[1].name}"
        raise OptionError(annotation_path, reason, "--images with the right one")
    return candidates[0] if candidates else None


def _get_stem(name: str) -> str:
    return strip_image_suffix(PurePosixPath(name).name).casefold()


def _parse_entities(stem: str) -> dict[str, str]:
    return dict(BIDS_ENTITY_PATTERN.findall(stem))


def _match_bids_entities(stem: str, volumes: list[ImageFile]) -> list[ImageFile]:
    """Return the volumes of the subject of `stem` that agree best with its other entities."""
    entities = _parse_entities(stem)
    space = entities.get("space", ANATOMICAL_SUFFIX)
    ranked = []
    for volume in volumes:
        volume_entities = _parse_entities(volume_stem := _get_stem(volume.name))
        suffix = volume_stem.rpartition("_")[2]
        shared = (entities.keys() & volume_entities.keys()).difference(DERIVATIVE_ENTITIES)
        is_in_space = volume_entities.get("space", suffix) == space
        is_in_other_space = not is_in_space and (
            "space" in volume_entities or space.startswith(("mni", "tal"))
        )
        if (
            "sub" in shared
            and not is_in_other_space
            and all(entities[key] == volume_entities[key] for key in shared)
        ):
            rank = (suffix in stem.split("_"), is_in_space, len(shared), -len(volume_entities))
            ranked.append((rank, volume))
    best_rank = max((rank for rank, _ in ranked), default=None)
    return [volume for rank, volume in ranked if rank == best_rank]


def _match_stem_prefix(stem: str, volumes: list[ImageFile]) -> list[ImageFile]:
    """Return the volumes with the longest stem that `stem` extends by a word."""
    stems = [_get_stem(volume.name) for volume in volumes]
    for separator in reversed(list(re.finditer(r"[ _.-](?=[^\W\d])", stem))):
        if (prefix := stem[: separator.start()]) in stems:
            return [volume for volume, other in zip(volumes, stems, strict=True) if other == prefix]
    return []


def _is_only_landmark_file(path: Path, name: str) -> bool:
    """Test that `name` is that of the file `path`, and that no sibling file has its suffix."""
    siblings = (other for other in path.parent.iterdir() if other != path)
    return path.name.casefold().startswith(_get_stem(name)) and not any(
        other.suffix.lower() == path.suffix.lower() for other in siblings
    )

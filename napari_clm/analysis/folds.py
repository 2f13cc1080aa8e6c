"""Split labeled images into cross-validation folds that leak no labels."""

from collections.abc import Sequence

from napari_clm.analysis.duplicates import compute_fingerprint, find_duplicates
from napari_clm.analysis.groups import (
    SAME_FILE_NOTE,
    compute_group_labels,
)
from napari_clm.core.errors import ClmError
from napari_clm.core.example import Example
from napari_clm.core.frozen_model import BoolArray
from napari_clm.methods.splits import Fold, make_group_folds
from napari_clm.methods.training_set import (
    TrainingSample,
)


def compute_fold_labels(
    examples: Sequence[Example], samples: Sequence[TrainingSample]
) -> tuple[list[str], str]:
    """Return labels that are equal within groups and duplicates, and a warning if one applies."""
    duplicates = find_duplicates([compute_fingerprint(sample.pyramid) for sample in samples])
    labels, note = compute_group_labels(examples, whole_files=True, copies=duplicates), ""
    if len(set(labels)) == 1 and any(example.source.frame is not None for example in examples):
        labels, note = compute_group_labels(examples, whole_files=False), SAME_FILE_NOTE
    return labels, note


def make_evaluation_folds(
    examples: Sequence[Example], samples: Sequence[TrainingSample], fold_count: int
) -> tuple[list[Fold], str]:
    """Return the folds, with groups and duplicates kept together, and a description of them."""
    labels, note = compute_fold_labels(examples, samples)
    folds = make_group_folds(labels, fold_count)
    if not folds:
        raise ClmError(
            "Cross-validation needs at least two different labelled images, not of one group."
        )
    protocol = f"{len(folds)}-fold cross-validation of {len(examples)} images"
    if len(set(labels)) < len(labels):
        protocol += f" in {len(set(labels))} groups, each held out whole"
    return folds, f"{protocol}.{note}"


def split_fold_by_origin(fold: Fold, is_manual: BoolArray) -> list[Fold]:
    """Split `fold` so that manually labeled test images get a model of manual labels only.

    Proposals come from models of the manually labeled images and so leak their labels: a model of
    six accepted proposals fits the cephalogram that they derive from to 0.3 mm, and others to 2 mm.
    `is_manual` marks the images without model points. The fold is returned unchanged if it has no
    such image to train on.
    """
    manual_fold = Fold(*(indices[is_manual[indices]] for indices in fold))
    if len(manual_fold.train) in (0, len(fold.train)):
        return [fold]
    assisted_fold = Fold(fold.train, fold.test[~is_manual[fold.test]])
    return [subfold for subfold in (manual_fold, assisted_fold) if len(subfold.test)]

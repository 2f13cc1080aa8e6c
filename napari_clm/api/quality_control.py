"""Check a study's labels against a held-out model, and measure agreement between raters."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from napari_clm.analysis.agreement import Agreement
from napari_clm.analysis.evaluation import DEFAULT_FOLD_COUNT, assign_groups, cross_validate
from napari_clm.analysis.label_issues import LabelIssue, find_label_issues
from napari_clm.analysis.results import Evaluation
from napari_clm.api.data import DataLike, SchemeLike, align_to_scheme, as_dataset, load
from napari_clm.api.training_configs import build_training_configs
from napari_clm.core.errors import ClmError
from napari_clm.core.example import Dataset, Example
from napari_clm.core.landmarks import Landmarks
from napari_clm.core.progress import Progress, ignore_progress, scale_progress
from napari_clm.io.formats import FormatOptions
from napari_clm.io.formats.reading import DEFAULT_OPTIONS
from napari_clm.io.images import PixelSize
from napari_clm.methods.training_set import TrainingSampleCache
from napari_clm.project.landmark_operations import compute_consensus
from napari_clm.project.store import Project

FITTING_FRACTION = 0.95  # Of the progress bar; the rest is the search for duplicates.


def find_suspects(
    data: DataLike,
    *,
    scheme: SchemeLike = None,
    rater: str | None = None,
    pixel_size: PixelSize | None = None,
    group_by: str | None = None,
    folds: int = DEFAULT_FOLD_COUNT,
    options: FormatOptions | None = None,
    progress: Progress = ignore_progress,
) -> list[LabelIssue]:
    """Find labels that are probably wrong.

    Every image is searched by a model that was trained without it.

    Parameters
    ----------
    data, scheme, rater, pixel_size, options, progress
        As for `train`.
    group_by
        A regular expression that finds the subject in an image's name. A subject's images are held
        out together.
    folds
        The number of cross-validation folds.

    Returns
    -------
    list of LabelIssue
        The issues with their reasons, the most severe first.
    """
    data = as_dataset(data, scheme=scheme, rater=rater, pixel_size=pixel_size, options=options)
    cache: TrainingSampleCache = {}
    evaluate = partial(_cross_validate_default_method, data, group_by, folds, cache=cache)
    return check_labels(evaluate, progress, cache)[1]


def check_labels(
    evaluate: Callable[[Progress], Evaluation], progress: Progress, cache: TrainingSampleCache
) -> tuple[Evaluation, list[LabelIssue]]:
    """Compute held-out fits with `evaluate`, and return them with the label issues they reveal."""
    evaluation = evaluate(scale_progress(progress, 0, FITTING_FRACTION))
    issues = find_label_issues(evaluation, scale_progress(progress, FITTING_FRACTION, 1), cache)
    return evaluation, issues


def rater_agreement(
    data: Path | str | Mapping[str, DataLike],
    *,
    model: bool = False,
    scheme: SchemeLike = None,
    pixel_size: PixelSize | None = None,
    group_by: str | None = None,
    folds: int = DEFAULT_FOLD_COUNT,
    options: FormatOptions = DEFAULT_OPTIONS,
    progress: Progress = ignore_progress,
) -> Agreement:
    """Compute the agreement between raters, on landmarks and on measurements.

    A model's point that a rater accepted unchanged is excluded from all comparisons, and so is a
    measurement that depends on it.

    Parameters
    ----------
    data
        A project with several raters, or each rater's landmark file or dataset by rater name.
    model
        Whether to add the default method as a rater. It is cross-validated on the raters' mean, so
        it rates only images that it was not trained on.
    scheme, pixel_size, group_by, folds, options, progress
        As for `find_suspects`.
    """

    def load_dataset(source: DataLike, rater: str | None = None) -> Dataset:
        if isinstance(source, Dataset):
            return source
        return load(source, scheme=scheme, rater=rater, pixel_size=pixel_size, options=options)

    if isinstance(data, Mapping):
        datasets = {name: load_dataset(source) for name, source in data.items()}
    else:
        with Project.open_read_only(Path(data)) as project:
            datasets = {name: load_dataset(data, name) for name in load_rater_datasets(project)}
    if len(datasets) + model < 2:
        raise ClmError("Agreement needs two raters, or one rater and the model.")
    common_scheme = next(iter(datasets.values())).scheme
    datasets = {name: align_to_scheme(dataset, common_scheme) for name, dataset in datasets.items()}
    evaluate = None
    if model:
        consensus = _build_consensus_dataset(list(datasets.values()))
        evaluate = partial(_cross_validate_default_method, consensus, group_by, folds)
    return compare_raters(datasets, evaluate, progress)[0]


def compare_raters(
    raters: Mapping[str, Dataset],
    evaluate: Callable[[Progress], Evaluation] | None,
    progress: Progress,
) -> tuple[Agreement, Evaluation | None]:
    """Compute the agreement between raters, and return it with the model's held-out fits.

    Parameters
    ----------
    raters : mapping
        The accepted labels, by rater name.
    evaluate : callable or None
        Computes the held-out fits that count as one more rater. With None, no model is compared.
    """
    agreement = Agreement.from_raters(raters)
    evaluation = evaluate(progress) if evaluate else None
    if evaluation is not None:
        agreement = agreement.with_model(evaluation)
    agreement.validate_pairs()
    return agreement, evaluation


def load_rater_datasets(project: Project) -> dict[str, Dataset]:
    """Return the dataset of accepted images by rater, omitting raters who have none."""
    datasets = {rater: project.build_dataset(rater) for rater in project.list_raters()}
    return {rater: data for rater, data in datasets.items() if data.examples}


def _cross_validate_default_method(
    data: Dataset,
    group_by: str | None,
    fold_count: int,
    progress: Progress,
    cache: TrainingSampleCache | None = None,
) -> Evaluation:
    data = assign_groups(data, group_by) if group_by else data
    return cross_validate(
        data, build_training_configs(), folds=fold_count, progress=progress, cache=cache
    )[0]


def _build_consensus_dataset(datasets: Sequence[Dataset]) -> Dataset:
    """Average the raters' `datasets`, which share one scheme, image by image."""
    labels_by_image: dict[tuple[str, int | None], tuple[Example, list[Landmarks]]] = {}
    for data in datasets:
        for example in data.examples:
            _, rater_landmarks = labels_by_image.setdefault(
                (example.source.name, example.source.frame), (example, [])
            )
            rater_landmarks.append(example.landmarks)
    examples = (
        Example(example.source, compute_consensus(rater_landmarks), example.group)
        for example, rater_landmarks in labels_by_image.values()
    )
    return Dataset(datasets[0].scheme, tuple(examples))

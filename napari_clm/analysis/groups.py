"""Group the images that must be held out together to prevent data leakage."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from napari_clm.core.errors import ClmError, FileError
from napari_clm.core.example import Dataset, Example
from napari_clm.core.formatting import format_count

SAME_FILE_NOTE = (
    " Training and test images are frames of one file, so the errors say little of other subjects."
)


def assign_groups(data: Dataset, pattern: str) -> Dataset:
    """Group the examples by the match of the regular expression `pattern` in their image names.

    The group is the text of the capture groups or, if there are none, the whole match.
    """
    try:
        expression = re.compile(pattern)
    except re.error as error:
        raise ClmError(f"The pattern {pattern} is no regular expression: {error}.") from error
    examples = []
    for example in data.examples:
        match = expression.search(example.source.name)
        if match is None:
            raise FileError(
                example.source.name, f"the pattern {pattern} finds no group in its name"
            )
        examples.append(replace(example, group="/".join(match.groups("")) or match[0]))
    return Dataset(data.scheme, tuple(examples))


def compute_group_labels(
    examples: Sequence[Example], *, whole_files: bool, copies: Mapping[int, int] | None = None
) -> list[str]:
    """Compute a label for each example that is equal within a group and for copies of an image.

    With `whole_files`, frames of one file also share a label, unless they have explicit groups.
    `copies` maps the index of a resized or recompressed image to the index of its original.
    """
    nodes: dict[tuple[str, str], int] = {}
    edges = list((copies or {}).items())
    for index, example in enumerate(examples):
        source = example.source
        keys = [("content", source.digest)]
        if example.group is not None:
            keys.append(("group", example.group))
        elif whole_files and source.frame is not None:
            # By path, since a training set and a test set may use one name for different files.
            path = getattr(source, "path", None)
            keys.append(("file", str(path.resolve()) if path else source.name))
        edges += [(index, nodes.setdefault(key, len(examples) + len(nodes))) for key in keys]
    node_count = len(examples) + len(nodes)
    graph = coo_array(
        (np.ones(len(edges)), tuple(np.array(edges, int).reshape(-1, 2).T)),
        shape=(node_count, node_count),
    )
    _, labels = connected_components(graph, directed=False)
    return [str(label) for label in labels[: len(examples)]]


def select_held_out(
    test: Sequence[Example], training_digests: Collection[str], training: Sequence[Example] = ()
) -> tuple[list[Example], str]:
    """Select the test images that share no content, group or file with a training image.

    Parameters
    ----------
    test
        The candidates.
    training_digests
        The content hashes of the training images.
    training
        The training images, where they are available, for their groups and files.

    Returns
    -------
    examples : list of Example
        In the order of `test`. Frames of a file that was trained on are used only if there is
        no other image, as in cross-validation.
    note : str
        Sentences on what was excluded, each after a space; empty if nothing was.
    """
    examples = [*test, *training]
    for whole_files, warning in ((True, ""), (False, SAME_FILE_NOTE)):
        labels = compute_group_labels(examples, whole_files=whole_files)
        trained_labels = {
            label
            for label, example in zip(labels, examples, strict=True)
            if example.source.digest in training_digests
        }
        selected = [
            example
            for example, label in zip(test, labels, strict=False)
            if label not in trained_labels
        ]
        if not selected:
            continue
        overlap_count = sum(example.source.digest in training_digests for example in test)
        related_count = len(test) - len(selected) - overlap_count
        note = ""
        if overlap_count:
            note += f" Left out {format_count(overlap_count, 'test image')} used in training."
        if related_count:
            note += (
                f" Left out {format_count(related_count, 'test image')} of subjects used in "
                "training."
            )
        return selected, note + warning
    raise ClmError(
        f"No held-out image to score: of {format_count(len(test), 'test image')}, each was "
        "trained on or is of a subject that was. Test on other images, or cross-validate."
    )

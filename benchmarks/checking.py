"""Measure rater agreement and label issue detection on the public cephalograms."""

from dataclasses import replace

import numpy as np
import pandas as pd

from benchmarks.common import PIXEL_MM, get_data_directory
from napari_clm.analysis.agreement import MODEL_RATER, Agreement
from napari_clm.analysis.label_issues import IssueType
from napari_clm.api.data import load
from napari_clm.api.quality_control import find_suspects, rater_agreement
from napari_clm.core.example import Dataset
from napari_clm.core.landmarks import Landmarks
from napari_clm.io.formats import FormatOptions

RATERS = ("junior", "senior")
SWAP_COUNT, MIN_SWAP_MM, TOP_IMAGE_COUNT = 20, 5.0, 30
SEEDS = (0, 1)


def insert_label_swaps(data: Dataset, seed: int) -> tuple[Dataset, dict[str, set[str]]]:
    """In random images, swap a random landmark with its nearest neighbor beyond `MIN_SWAP_MM`."""
    rng = np.random.default_rng(seed)
    examples, swapped_names = list(data.examples), {}
    for index in rng.choice(len(examples), SWAP_COUNT, replace=False):
        points = examples[index].landmarks.points.copy()
        first = rng.integers(len(points))
        distances = np.linalg.norm(points - points[first], axis=1) * PIXEL_MM["ceph"]
        second = np.where(distances > MIN_SWAP_MM, distances, np.inf).argmin()
        points[[first, second]] = points[[second, first]]
        examples[index] = replace(examples[index], landmarks=Landmarks.at(points))
        swapped_names[examples[index].source.name] = {
            data.scheme.landmarks[i] for i in (first, second)
        }
    return Dataset(data.scheme, tuple(examples)), swapped_names


def compute_reference_icc(agreement: Agreement, measurement: str) -> float:
    """Compute the ICC(A,1) of `measurement` with pingouin."""
    import pingouin

    wide = pd.DataFrame(agreement.get_measurements(measurement))
    long = wide.stack().rename_axis(["image", "rater"]).reset_index(name="value")
    table = pingouin.intraclass_corr(long, "image", "rater", "value")
    return float(table.set_index("Type").loc["ICC(A,1)", "ICC"])


def main() -> None:
    directory = get_data_directory("ceph")
    agreement = rater_agreement(
        {name: directory / "raters" / f"{name}.csv" for name in RATERS},
        model=True,
        scheme="cephalometry",
        pixel_size=PIXEL_MM["ceph"],
        options=FormatOptions(images=directory / "train"),
    )
    for pair in agreement.pairs:
        target = "" if MODEL_RATER in pair else " (target 2.35)"
        print(f"{' to '.join(pair)}: {agreement.mean_distance(*pair):.2f} mm{target}")
    for name in ("SNA", "SNB", "ANB"):
        icc = "{:.3f} ({:.3f} to {:.3f})".format(*agreement.icc(name))
        limits = "{:.2f}° ({:.2f} to {:.2f})".format(*agreement.bland_altman(name, *RATERS))
        print(f"{name}: ICC {icc}, bias {limits}")
    names = agreement.scheme.quantities
    max_difference = max(
        abs(agreement.icc(name).value - compute_reference_icc(agreement, name)) for name in names
    )
    print(
        f"Largest gap to pingouin's ICC in {len(names)} measurements: "
        f"{max_difference:.0e} (target 0)"
    )

    clean_data = load(directory / "train", pixel_size=PIXEL_MM["ceph"])
    for seed in SEEDS:
        data, swapped_names = insert_label_swaps(clean_data, seed)
        issues = find_suspects(data)
        top_images = list(dict.fromkeys(issue.example.source.name for issue in issues))[
            :TOP_IMAGE_COUNT
        ]
        swaps = [issue for issue in issues if issue.kind is IssueType.SWAPPED_ORDER]
        exact_count = sum(
            swapped_names.get(issue.example.source.name) == set(issue.landmarks) for issue in swaps
        )
        print(
            f"Seed {seed}: {len(swapped_names.keys() & top_images)} of {SWAP_COUNT} swaps "
            f"in the top {TOP_IMAGE_COUNT} images (target 18); "
            f"{exact_count} named exactly, {len(swaps) - exact_count} other swaps claimed"
        )


if __name__ == "__main__":
    main()

"""The `inspect` command."""

import json
from typing import Any

from napari_clm.cli.console import print_json, print_stdout, print_table
from napari_clm.cli.options import AsJson, ModelFile

MAX_LISTED_NAMES = 8


def run_inspect(model: ModelFile, as_json: AsJson = False) -> None:
    """Describe a model: its landmarks, settings, modes of variation and, in a cascade, stages."""
    from napari_clm.api.inspect import inspect
    from napari_clm.api.models import get_model_warnings, load_model
    from napari_clm.core.formatting import format_name_list

    loaded_model = load_model(model)
    description = inspect(loaded_model)
    if as_json:
        print_json(description)
        return
    landmarks, outlines = description["landmarks"], description["outlines"]
    is_volume = description["ndim"] == 3
    unit = "mm (voxels, if uncalibrated)" if is_volume else "pixels"
    summary = {
        "Method": f"{description['method']} ({description['title']})",
        **({"Dimensions": "3 (volumes)"} if is_volume else {}),
        "Training images": description["training_images"],
        "Landmarks": f"{len(landmarks)}: {format_name_list(landmarks, MAX_LISTED_NAMES)}",
        "Outlines": format_name_list(outlines, MAX_LISTED_NAMES) or "none",
        "Object size": f"{description['object_size']:.0f} {unit} across its diagonal",
    }
    for kind, modes in description["modes"].items():
        explained = f", of which {modes['for_95_percent']} hold 95% of the variance"
        summary[f"{kind.capitalize()} modes"] = (
            f"{modes['count']}{explained * bool(modes['count'])}"
        )
    for name, value in summary.items():
        print_stdout(f"{name:<17}{value}")
    print_stdout("")
    print_stdout("Settings")
    for name, value in description["settings"].items():
        print_stdout(f"  {name} = {json.dumps(value, ensure_ascii=False)}")
    if "stages" in description:
        print_stdout("")
        print_stdout("Stages, with each one's mean error on its own images, in pixels")
        print_table(_format_stage_rows(description["stages"], outlines))
    for warning in get_model_warnings(loaded_model):
        print_stdout("")
        print_stdout(warning)


def _format_stage_rows(stages: list[dict[str, Any]], outlines: list[str]) -> list[list[str]]:
    """Format Table 1 of Zhang, Wu and Wang (2007), with outlines in place of facial parts."""
    rows = [["Stage", "Images", "All points", *outlines, "Accepts up to"]]
    for number, stage in enumerate(stages, 1):
        errors = [stage["error"], *stage["outline_errors"].values()]
        rows.append(
            [
                str(number),
                str(stage["size"]),
                *("–" if error is None else f"{error:.2f}" for error in errors),
                "anything" if stage["threshold"] is None else f"{stage['threshold']:.1f}",
            ]
        )
    return rows

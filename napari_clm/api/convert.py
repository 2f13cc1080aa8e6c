"""Convert landmarks between file formats."""

from pathlib import Path

from napari_clm.api.data import list_input_paths, select_exportable
from napari_clm.api.resolve import SchemeLike, resolve_data
from napari_clm.core.errors import ClmError
from napari_clm.io.formats import FormatOptions
from napari_clm.io.formats.reading import DEFAULT_OPTIONS, create_resolver
from napari_clm.io.formats.registry import FORMATS
from napari_clm.io.formats.writing import select_output_format, write_landmarks
from napari_clm.io.images import PixelSize
from napari_clm.io.images.mask_directory import MASK_DIRECTORY

FORMATS_WITHOUT_AXES = ("tps", "wide-csv")


def convert(
    source: Path | str,
    target: Path | str,
    *,
    format: str | None = None,
    scheme: SchemeLike = None,
    rater: str | None = None,
    pixel_size: PixelSize | None = None,
    options: FormatOptions = DEFAULT_OPTIONS,
) -> list[str]:
    """Write the landmarks of a file, directory or project in another format.

    Parameters
    ----------
    source, scheme, rater, pixel_size
        As `data` and the same parameters of `load`.
    target
        A file; or a directory, for a format that has one file per image.
    format
        The format of `target`, if its suffix is ambiguous. `options.format` is that of `source`.
        "masks" writes a label image of the closed outlines of each image.
    options
        `units` and `y_axis` describe `source` if its format requires them, else `target`.

    Returns
    -------
    list of str
        Notes for the user: what was assumed, and what the target format cannot store.
    """
    source, target = Path(source), Path(target)
    output_format = None if format == MASK_DIRECTORY else select_output_format(target, format)
    annotations = resolve_data(
        source, scheme=scheme, rater=rater, pixel_size=pixel_size, options=options
    )
    if options.axes not in (None, "ras") and annotations.format not in FORMATS_WITHOUT_AXES:
        raise ClmError(
            f"--axes {options.axes} describes only a TPS file or wide table that is read; "
            "each format is written with its own axes."
        )
    annotations = select_exportable(annotations, source)
    if output_format is None:
        from napari_clm.io.masks.writing import write_masks

        write_masks(annotations, target, create_resolver(source, options))
        return list(annotations.notes)
    source_option_names = (
        FORMATS[annotations.format].coordinate_options if annotations.format else ()
    )
    reset_options = dict.fromkeys({"units", "y_axis"}.intersection(source_option_names))
    inputs = list_input_paths(source) + annotations.list_source_paths()
    unsupported = write_landmarks(
        annotations,
        target,
        options.replace(format=output_format.name, **reset_options),
        create_resolver(source, options, pixel_size),
        [*inputs, scheme] if isinstance(scheme, str | Path) else inputs,
    )
    loss_notes = (
        [f"{output_format.title} cannot carry: {'; '.join(unsupported)}."] if unsupported else []
    )
    return [*annotations.notes, *loss_notes]

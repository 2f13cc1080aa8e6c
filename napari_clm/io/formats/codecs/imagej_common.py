"""What ImageJ's ROIs and Results have in common."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from napari_clm.io.formats.context import FormatContext
from napari_clm.io.formats.records import Record, get_names_if_unique
from napari_clm.io.images import ImageFile
from napari_clm.io.images.imagej_view import ImagejView, read_imagej_view

AUTOMATIC_NAME = re.compile(r"(\d{4,6}-){1,2}\d{4,6}(-\d+)?")  # Its slice and position.


def get_custom_names(names: Iterable[str]) -> tuple[str, ...] | None:
    """The names, if a person gave them and they tell the points apart."""
    return get_names_if_unique("" if AUTOMATIC_NAME.fullmatch(name) else name for name in names)


def get_view(context: FormatContext, record: Record) -> ImagejView:
    """Return ImageJ's view of the record's image; an empty one if the image was not found."""
    image = context.find_image(record)
    return read_imagej_view(image.path) if image else ImagejView()


def resolve_frame(
    context: FormatContext, image: ImageFile | None, stack_number: int, position: dict[str, int]
) -> int | None:
    """Return the frame index that a ROI or a measurement refers to; None if it names none.

    Parameters
    ----------
    image
        The stack, if it was found.
    stack_number
        ImageJ's 1-based index in the flattened stack, or 0.
    position
        The 1-based hyperstack position by axis ("C", "Z", "T"), with 0 where it is not set.
        It takes precedence over `stack_number`.
    """
    view = read_imagej_view(image.path) if image else ImagejView()
    if not any(position.values()):
        return view.convert_stack_index(stack_number - 1) if stack_number > 0 else None
    text = ", ".join(f"{axis.lower()}={number}" for axis, number in position.items() if number)
    if not view.dimensions:
        *others, largest = sorted(position.values())
        if max(others) > 1 or (image is None and largest > 1 and not stack_number):
            raise context.make_option_error(
                f"refers to hyperstack position {text}", "--images with that hyperstack"
            )
        return (stack_number or largest) - 1
    position = position | {"C": position["C"] or 1}  # The channels share one geometry.
    if not all(1 <= position[axis] <= size for axis, size in view.dimensions.items()) or any(
        number > 1 for axis, number in position.items() if axis not in view.dimensions
    ):
        sizes = ", ".join(f"{axis.lower()}={size}" for axis, size in view.dimensions.items())
        raise context.make_error(
            f"position {text} is not one plane of a hyperstack of size {sizes}"
        )
    return view.get_frame({axis: number - 1 for axis, number in position.items()})


def resolve_stack_slices(
    context: FormatContext, records: Sequence[Record]
) -> tuple[list[Record], list[str]]:
    """With a note, if the stack was a folder of images rather than one file of frames."""
    last = max((record.frame or 0 for record in records), default=0)
    if last == 0 or context.find_image(records[0]) or not context.resolver.has_images:
        return list(records), []
    stack = context.resolver.ordered_frames
    beside = [image for image in stack if image.path.parent == context.path.parent]
    stack = beside if beside and not context.options.images else stack
    if last >= len(stack):
        cause = f"names slice {last + 1}, but {context.resolver.root} has {len(stack)}"
        raise context.make_option_error(cause, "--images with the stack that was measured")
    if not _is_image_sequence(stack):
        raise context.make_option_error(
            f"names slice {last + 1}, but the images in {context.resolver.root} are not one stack",
            "--images with the stack that was measured",
        )
    images = (stack[record.frame or 0] for record in records)
    placed = [
        replace(record, image=image.name, frame=image.frame, file=image, is_name_inferred=False)
        for record, image in zip(records, images, strict=True)
    ]
    return placed, [f"Slices were taken to be the images in order, from {stack[0].name}."]


def _is_image_sequence(frames: Sequence[ImageFile]) -> bool:
    """Whether `frames` are one file's, or single images of one size in one directory."""
    if len({frame.path for frame in frames}) == 1:
        return True
    layouts = {(frame.path.parent, frame.frame, frame.read_header().shape) for frame in frames}
    return len(layouts) == 1

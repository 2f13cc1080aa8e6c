"""A method and its settings, and the display name of that combination."""

from dataclasses import dataclass

from napari_clm.core.formatting import format_count
from napari_clm.methods.model import Model
from napari_clm.methods.settings import Settings


@dataclass(frozen=True)
class TrainingConfig:
    """A method with its settings. `label` replaces the method's name in `name`."""

    method: type[Model]
    settings: Settings | None = None
    label: str = ""

    @property
    def name(self) -> str:
        """The name of its results, with every setting that differs from the default."""
        return format_label(self.label or self.method.method, self.settings)


def format_label(name: str, settings: Settings | None) -> str:
    """Return `name` with the non-default `settings`, as in "clm (patch size: 1.5)"."""
    changes = "" if settings is None else format_changes(settings)
    return f"{name} ({changes})" if changes else name


def format_changes(settings: Settings) -> str:
    """Return the non-default `settings` as a comma-separated list, empty if there are none."""
    return ", ".join(
        f"{name.replace('_', ' ')}: {_format_value(value)}"
        for name, value in settings.model_dump(exclude_defaults=True).items()
    )


def _format_value(value: object) -> str:
    match value:
        case dict():
            return f"for {format_count(len(value), 'landmark')}"
        case (float(width), float(height)):
            return f"{width:g} × {height:g}"
        case tuple():
            return f"{len(value)} chosen"
        case float():
            return f"{value:.4g}"
    return str(value)

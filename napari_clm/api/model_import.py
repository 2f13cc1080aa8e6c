"""Import a model into an open project."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from napari_clm.core.errors import ClmError
from napari_clm.core.formatting import format_name_list
from napari_clm.core.scheme import Scheme
from napari_clm.core.scheme_edits import add_landmark

if TYPE_CHECKING:
    from napari_clm.methods.model import Model
    from napari_clm.project.session import Session


def needs_mapping(model: Model, scheme: Scheme) -> bool:
    """Return whether a person must match the landmarks of `model` to those of `scheme`.

    Raises `ClmError` if their dimensions differ.
    """
    if model.scheme.ndim != scheme.ndim:
        raise ClmError(
            f"The model is for {model.scheme.ndim}-D landmarks, but this project's are "
            f"{scheme.ndim}-D."
        )
    return bool(scheme.landmarks) and not set(model.scheme.landmarks) <= set(scheme.landmarks)


def import_model(
    session: Session, model: Model, name: str, target_names: Sequence[str | None] | None = None
) -> str:
    """Store `model` as `name`, and let it propose. Return a summary for the user.

    A project without landmarks gets the model's scheme.

    Parameters
    ----------
    target_names
        For each landmark of the model, its name in the project, which is added if it is new; None
        leaves it out. By default the names are kept.
    """
    source_names, scheme = model.scheme.landmarks, session.scheme
    needs_mapping(model, scheme)
    pairs = zip(source_names, source_names if target_names is None else target_names, strict=True)
    mapping = {source: target for source, target in pairs if target}
    if not mapping:
        raise ClmError("Every landmark of the model is left out; match at least one.")
    [(target, count)] = Counter(mapping.values()).most_common(1)
    if count > 1:
        raise ClmError(f"{count} landmarks of the model are matched to {target!r}; match one.")
    if not scheme.landmarks and target_names is None:
        scheme = model.scheme
    for source, target in mapping.items():
        if target not in scheme.index_by_name:
            scheme = add_landmark(scheme, target, model.scheme.descriptions.get(source, ""))
    session.data.set_scheme(scheme)
    session.models.import_model(name, model, mapping)
    summary = f"“{name}” proposes until a model of your own labels is measured to be better."
    if missing := [target for target in scheme.landmarks if target not in mapping.values()]:
        summary += f" It lacks {format_name_list(missing)}."
    return summary

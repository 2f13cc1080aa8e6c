"""Read and write schemes as hand-editable TOML. The keys are the fields of `Scheme`."""

import tomllib
from pathlib import Path

import tomli_w

from napari_clm.core.errors import FileError
from napari_clm.core.limits import MAX_TOML_BYTES
from napari_clm.core.scheme import Scheme
from napari_clm.io.atomic import Paths, write_text
from napari_clm.io.migration import Document, migrate_document
from napari_clm.io.sample import SAMPLE_SCHEME
from napari_clm.io.validation import require_file, require_version, wrap_file_errors

SCHEME_FILE = "scheme.toml"
BUILTIN_SCHEME_DIRECTORY = Path(__file__).with_name("ready_schemes")


def _add_ndim(document: Document) -> Document:
    """Convert format version 1, in which every scheme is 2-D, to version 2."""
    return {"ndim": 2} | document


MIGRATION_STEPS = [_add_ndim]
VERSION = len(MIGRATION_STEPS) + 1


def list_builtin_schemes() -> list[str]:
    """Return the sorted names of the built-in schemes, which the manual calls ready schemes."""
    return sorted(_get_builtin_scheme_paths())


def _get_builtin_scheme_paths() -> dict[str, Path]:
    return {path.stem: path for path in BUILTIN_SCHEME_DIRECTORY.glob("*.toml")} | {
        "brain": SAMPLE_SCHEME
    }


def read_scheme(source: Path | str, default_ndim: int | None = None) -> Scheme:
    """Read the scheme file `source`, or the built-in scheme of that name; or raise `FileError`.

    `default_ndim` applies to a file without an `ndim` key, which is otherwise 2-D.
    """
    path = Path(source)
    if not path.is_file():
        path = _get_builtin_scheme_paths().get(str(source).casefold(), path)
    if not path.exists():
        builtin_names = ", ".join(list_builtin_schemes())
        raise FileError(source, f"is neither a file nor a ready scheme ({builtin_names})")
    require_file(path, MAX_TOML_BYTES)
    with wrap_file_errors(path, "is not a valid scheme", ValueError, RecursionError):
        fields = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        version = fields.pop("version", 1)  # Hand-written files often have none.
        require_version(path, version, VERSION)
        if default_ndim is not None:
            fields.setdefault("ndim", default_ndim)
        scheme = Scheme.model_validate(migrate_document(fields, version, MIGRATION_STEPS))
    if not scheme.landmarks:
        raise FileError(path, 'names no landmarks; add a line like landmarks = ["tip", "base"]')
    return scheme


def serialize_scheme(scheme: Scheme) -> str:
    """Return `scheme` as TOML in the current format version, omitting default values."""
    fields = scheme.model_dump(mode="json", exclude_defaults=True)
    return tomli_w.dumps({"version": VERSION, "ndim": scheme.ndim, **fields})


def write_scheme(scheme: Scheme, path: Path | str, inputs: Paths = ()) -> None:
    """Write `scheme` to `path` atomically, refusing to replace any of the files `inputs`."""
    write_text(path, serialize_scheme(scheme), inputs)

"""Exceptions that are shown to the user as a one-line message."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class ClmError(Exception):
    """An error that the user can correct. The message states the cause and the fix."""


class ArgumentError(ClmError, TypeError):
    """An argument of a public function that is missing, unknown or of the wrong type."""


class FileError(ClmError):
    """An error in reading or writing the file `path`, with its `cause`."""

    def __init__(self, path: Path | str, cause: str) -> None:
        super().__init__(path, cause)
        self.path = path
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.path}: {' '.join(self.cause.split())}"


class SearchError(FileError):
    """An image whose search raised something other than a `FileError`."""


def make_search_error(image_name: str, error: Exception) -> SearchError:
    """Return an error that names the image whose search raised the unexpected `error`."""
    return SearchError(image_name, f"could not be searched: {str(error) or type(error).__name__}")


class CancelledError(ClmError):
    """Raised by a progress callback to cancel the task that called it."""


def format_validation_error(error: ValidationError) -> str:
    """Return the first failure in `error` as one line, prefixed with the path of its field."""
    failure = error.errors()[0]
    field_path = ".".join(map(str, failure["loc"]))
    message = failure["msg"].removeprefix("Value error, ")
    return f"{field_path}: {message}" if field_path else message

"""The one loop that locates landmarks on many images, with only a few in memory at a time."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

from napari_clm.core.errors import ClmError, FileError, make_search_error
from napari_clm.core.example import ImageSource, get_display_name
from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.image import Image
from napari_clm.core.progress import Progress, ignore_progress
from napari_clm.core.voxel_budget import reserve_voxels
from napari_clm.methods.fit import Fit
from napari_clm.methods.model import Model
from napari_clm.project.batch.workers import WorkerPool

type InitialPoints = Mapping[tuple[str, int | None], FloatArray]
"""By an image's name and frame: (n, ndim) points in the model's order, NaN where not given."""

type FailureHandler = Callable[[ClmError], None]


def raise_failure(error: ClmError) -> None:
    """Stop at the first image that fails."""
    raise error


def ignore_failure(error: ClmError) -> None:
    """Skip an image that fails."""


@dataclass(frozen=True, eq=False)
class PredictionTask[Result](ABC):
    """One image to search. It runs on a worker, so a cluster must be able to pickle it.

    Attributes
    ----------
    initial_points : (n, ndim) array or None
        Where the search starts. With None, the whole image is searched.
    """

    source: ImageSource
    initial_points: FloatArray | None

    def find_cached_result(self) -> Result | None:
        """Return a result that makes the search unnecessary, if there is one."""
        return None

    @abstractmethod
    def convert_fit(self, model: Model, image: Image, fit: Fit) -> Result:
        """Reduce the fit to what the caller keeps: its covariance and the image are large."""


def iter_predictions[Result](
    pool: WorkerPool,
    tasks: Iterable[PredictionTask[Result]],
    task_count: int,
    progress: Progress = ignore_progress,
    on_failure: FailureHandler = raise_failure,
) -> Iterator[tuple[ImageSource, Result]]:
    """Run the tasks on `pool`, and yield each image with its result, in order.

    An image that cannot be read or searched is passed to `on_failure` and skipped.
    """
    done_count = 0

    def report_progress() -> None:
        message = f"Located {done_count:,} of {task_count:,} images"
        progress(done_count / max(task_count, 1), message)

    for task, future in pool.iter_results(_run_task, tasks, report_progress):
        try:
            result = future.result()
        except FileError as error:
            on_failure(error)
        except Exception as error:  # Any failure of a search must name its image.
            failure = make_search_error(get_display_name(task.source), error)
            failure.__cause__ = error
            on_failure(failure)
        else:
            yield task.source, result
        done_count += 1
        report_progress()


def _run_task[Result](model: Model, task: PredictionTask[Result]) -> Result:
    if (result := task.find_cached_result()) is not None:
        return result
    with reserve_voxels(task.source):
        image = task.source.load()
        return task.convert_fit(model, image, model.locate(image, task.initial_points))

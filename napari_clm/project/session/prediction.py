"""Background jobs that load images and predict their landmarks."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import batched

from napari_clm.core.errors import ClmError, FileError, SearchError
from napari_clm.core.image import Image
from napari_clm.core.progress import Progress
from napari_clm.core.scheme import Scheme
from napari_clm.methods.fit import Fit
from napari_clm.methods.model import Model
from napari_clm.project.batch.predictor import PredictionTask, iter_predictions
from napari_clm.project.batch.workers import open_worker_pool
from napari_clm.project.jobs import JobRunner
from napari_clm.project.records import ProjectImage, Proposal
from napari_clm.project.session.state import SessionState
from napari_clm.project.store import Project, keys

PROPOSE_ALL_JOB = "proposing all"
BACKGROUND_DELAY_SECONDS = 0.1  # Lets the window draw an image before a job occupies the cores.
MAX_PREFETCHED_BYTES = 512 * 2**20  # A larger volume is loaded only when it is shown.
FLOAT32_BYTES = 4
BATCH_SIZE = 16  # Proposals stored in each transaction.


@dataclass(frozen=True)
class PrefetchedImage:
    """An image's pixels, and the proposal of `model` for them."""

    source: ProjectImage
    image: Image
    model: Model | None
    proposal: Proposal | None


@dataclass(frozen=True, eq=False)
class _ProposalTask(PredictionTask[tuple[int, Proposal]]):
    image_id: int
    scheme: Scheme

    def convert_fit(self, model: Model, image: Image, fit: Fit) -> tuple[int, Proposal]:
        return self.image_id, Proposal.from_fit(fit, model.scheme, self.scheme)


def _is_too_large_to_prefetch(source: ProjectImage) -> bool:
    if source.file.ndim == 2:
        return False
    return math.prod(source.file.read_header().shape) * FLOAT32_BYTES > MAX_PREFETCHED_BYTES


class Predictor:
    """Starts prediction jobs.

    Parameters
    ----------
    on_prefetched : callable
        Receives the result of `start_image`, unless the scheme or the rater has changed.
    """

    def __init__(
        self,
        project: Project,
        jobs: JobRunner,
        state: SessionState,
        *,
        on_prefetched: Callable[[PrefetchedImage], None],
    ) -> None:
        self._project = project
        self._jobs = jobs
        self._state = state
        self._on_prefetched = on_prefetched

    def start_image(
        self, source: ProjectImage, image: Image | None, model: Model | None, job_key: str
    ) -> None:
        """Load `source` unless its pixels are given as `image`, and predict if `model` is given."""
        stored_scheme, rater = self._project.stored_scheme, self._state.rater

        def prefetch_image(progress: Progress) -> PrefetchedImage | None:
            if image is None:
                time.sleep(BACKGROUND_DELAY_SECONDS)
                progress(0, "Loading")
            try:
                if image is None and _is_too_large_to_prefetch(source):
                    return None
                loaded_image = image or source.file.load(color=True)
            except FileError:
                return None  # The error is reported when the image is shown.
            progress(0.5, "Proposing")
            proposal = self._predict_proposal(model, source, loaded_image) if model else None
            return PrefetchedImage(source, loaded_image, model, proposal)

        def on_success(prefetched: PrefetchedImage | None) -> None:
            is_current = (stored_scheme, rater) == (self._project.stored_scheme, self._state.rater)
            if prefetched is not None and is_current and not self._state.is_closed:
                self._on_prefetched(prefetched)

        self._jobs.submit("Proposing", prefetch_image, on_success, key=job_key, quiet=True)

    def start_batch(
        self, images: Sequence[ProjectImage], model: Model, on_finished: Callable[[], None]
    ) -> None:
        """Store the proposal of `model` for each of `images` whose proposal is not locked."""
        stored_scheme, proposals = self._project.stored_scheme, self._project.proposals
        locked_ids = proposals.get_locked_image_ids()
        images = [image for image in images if image.id not in locked_ids]
        errors: list[ClmError] = []

        def record_failure(error: ClmError) -> None:
            if isinstance(error, SearchError):
                raise error.__cause__ or error  # Only an unreadable image is skipped.
            errors.append(error)

        def predict_images(progress: Progress) -> None:
            def report_progress(fraction: float, message: str) -> None:
                progress(fraction, f"{round(fraction * len(images))} of {len(images)}")

            tasks = (_ProposalTask(image, None, image.id, stored_scheme.scheme) for image in images)
            with open_worker_pool(model) as pool:
                results = iter_predictions(
                    pool, tasks, len(images), report_progress, record_failure
                )
                for batch in batched(results, BATCH_SIZE, strict=False):
                    proposals.store_proposals(dict(result for _, result in batch), stored_scheme)
            self._project.update_file_digests()
            if errors:
                raise ClmError(
                    f"Proposed on {len(images) - len(errors)} of {len(images)} images. The "
                    f"others cannot be read; one is {errors[0]}"
                )

        title = "Proposing on every image"
        self._jobs.submit(title, predict_images, key=PROPOSE_ALL_JOB, on_finished=on_finished)

    def _predict_proposal(
        self, model: Model, source: ProjectImage, image: Image
    ) -> Proposal | None:
        imported_id = self._project.get_preference(keys.IMPORTED_MODEL_ID)
        other_raters = set(self._project.list_raters(source.id)) - {self._state.rater}
        if (
            other_raters
            and source.digest in model.training_images
            and (self._project.models.selected_model_id or imported_id)
        ):
            return None  # It would reveal the other rater's points, on which it was trained.
        return Proposal.from_fit(model.locate(image), model.scheme, self._project.scheme)

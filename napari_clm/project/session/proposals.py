"""The proposal that is shown on the current image, and the stored proposals of the others."""

from collections.abc import Mapping, Sequence

from napari_clm.core.landmarks import Landmarks, LandmarkState
from napari_clm.core.review import ReviewKind, ReviewReason, ReviewReasons, parse_reasons
from napari_clm.project import landmark_operations
from napari_clm.project.jobs import JobRunner
from napari_clm.project.records import ImageStatus, ProjectImage, Proposal
from napari_clm.project.session.events import SessionEvents
from napari_clm.project.session.models import ModelManager
from napari_clm.project.session.navigator import FINISHED_STATUSES, ImageNavigator
from napari_clm.project.session.prediction import Predictor, PrefetchedImage
from napari_clm.project.session.state import SessionState
from napari_clm.project.store import Project, keys

CURRENT_IMAGE_JOB = "proposing"
NEXT_IMAGE_JOB = "prefetching"


class ProposalManager:
    """The model's points for the current image. The next image is prefetched.

    A shown proposal is replaced only on request, so that nobody accepts points that changed
    after they were checked.

    Attributes
    ----------
    unconditioned : Proposal or None
        The model's prediction for the current image.
    current : Proposal or None
        That prediction, conditioned on the rater's points.
    """

    def __init__(
        self,
        project: Project,
        jobs: JobRunner,
        state: SessionState,
        events: SessionEvents,
        navigator: ImageNavigator,
        models: ModelManager,
    ) -> None:
        self._project = project
        self._state = state
        self._events = events
        self._navigator = navigator
        self._models = models
        self._predictor = Predictor(project, jobs, state, on_prefetched=self._on_prefetched)
        self.unconditioned: Proposal | None = None
        self.current: Proposal | None = None
        self._stored_draft: Proposal | None = None
        self._prefetched: PrefetchedImage | None = None

    @property
    def is_hidden(self) -> bool:
        """Whether the current rater is blind to proposals."""
        key = keys.BLIND_RATER.format(self._state.rater)
        return bool(self._state.repeat or self._project.get_preference(key))

    def condition_on_landmarks(self, landmarks: Landmarks) -> Proposal | None:
        """Return what `current` would be if the rater's landmarks were `landmarks`."""
        return self.unconditioned and self.unconditioned.condition_on_points(landmarks.points)

    def complete_landmarks(self) -> Landmarks:
        """Return the rater's landmarks, with proposed points for the unplaced ones."""
        return landmark_operations.fill_from_proposal(self._state.labels.landmarks, self.current)

    def get_next_unplaced_index(self, after: int = -1) -> int | None:
        """Return the next landmark that is neither labelled nor proposed, wrapping around."""
        indices = (self.complete_landmarks().states == LandmarkState.UNPLACED).nonzero()[0].tolist()
        return next((index for index in indices if index > after), indices[0] if indices else None)

    def get_uncertainties(self) -> dict[int, tuple[bool, float]]:
        """Return each stored proposal's review flag and relative uncertainty, by image id."""
        return self._project.proposals.get_uncertainties()

    def get_imported_reasons(self, image: ProjectImage) -> ReviewReasons:
        """Return why the predictions that were imported for `image` are flagged, if they are."""
        if not image.needs_review:
            return ()
        if not image.review_reason:  # In a table without that column, a flag means a low score.
            return (ReviewReason(ReviewKind.LOW_SCORE),)
        return parse_reasons(image.review_reason, self._state.layout.ids)

    def get_review_reasons(self) -> dict[int, ReviewReasons]:
        """Return the reasons of each flagged, unfinished image by id; none for a blind rater."""
        if self.is_hidden:
            return {}
        stored_reasons, reasons_by_id = self._project.proposals.get_review_reasons(), {}
        for image in self._navigator.images:
            status = self._navigator.statuses[image.id]
            imported = self.get_imported_reasons(image) if status is ImageStatus.STARTED else ()
            reasons = imported or stored_reasons.get(image.id)
            if reasons and status not in FINISHED_STATUSES:
                reasons_by_id[image.id] = reasons
        return reasons_by_id

    def refresh_proposal(self) -> None:
        """Replace the shown proposal with the current model's, unless it is locked."""
        self.set_proposal(self._read_shared_proposal(only_locked=True))
        self.store_draft()
        self._state.selected_index = self.get_next_unplaced_index()
        self._events.emit_changes(self._events.proposal_changed, self._events.selection_changed)
        self.prefetch_proposals()

    def discard_proposal(self) -> None:
        """Replace the shown proposal with the current model's, even if it is locked."""
        if source := self._navigator.current:
            self._project.proposals.unlock_proposal(source.id)
        self.refresh_proposal()

    def lock_proposals(self, proposals: Mapping[int, Proposal]) -> None:
        """Store `proposals` by image id, to be shown instead of new predictions."""
        self._project.proposals.lock_proposals(proposals)
        self._reload_statuses()
        source = self._navigator.current
        if source and source.id in proposals and not self._state.has_points:
            self.refresh_proposal()

    def propose_all(self, images: Sequence[ProjectImage]) -> None:
        """Store the current model's proposals for `images` in a background job.

        `proposals_stored` is emitted when the job ends, also after a failure or a cancellation.
        """

        def on_finished() -> None:
            if not self._state.is_closed:
                self._reload_statuses()
                self._events.emit_changes(self._events.proposals_stored)

        if (model := self._models.current) is not None:
            self._predictor.start_batch(images, model, on_finished)

    # For the other parts of the session

    def set_proposal(self, proposal: Proposal | None) -> None:
        """Set `unconditioned` and `current`, without emitting a signal."""
        self.unconditioned = proposal if self._needs_proposal() else None
        self.current = self.condition_on_landmarks(self._state.labels.landmarks)

    def load_proposal(self, source: ProjectImage) -> None:
        """Set the proposal of `source`, which has just become current, from what is available."""
        prefetched = self.get_prefetched(source)
        self._stored_draft = self._project.proposals.get_draft(source.id, self._state.rater)
        shared = self._read_shared_proposal(only_locked=self._models.has_model)
        predicted = prefetched.proposal if prefetched else None
        self.set_proposal(self._stored_draft or shared or predicted)

    def store_draft(self) -> None:
        """Store the proposal while the rater is correcting it, and delete it otherwise."""
        source = self._navigator.current
        draft = self.unconditioned if self._state.has_points else None
        if source and draft is not self._stored_draft and not self._project.write_error:
            self._project.proposals.set_draft(source.id, self._state.rater, draft)
            self._stored_draft = draft

    def get_prefetched(self, source: ProjectImage) -> PrefetchedImage | None:
        """Return the prefetched pixels and proposal, if they are those of `source`."""
        return self._prefetched if self._prefetched and self._prefetched.source == source else None

    def clear_prefetched(self) -> None:
        """Discard the prefetched image, whose proposal is outdated."""
        self._prefetched = None

    def prefetch_proposals(self) -> None:
        """Start the jobs for the current image's proposal and for the next image, as needed."""
        navigator = self._navigator
        if navigator.current is None or self._state.is_closed:
            return
        model = None if self.is_hidden else self._models.current
        if model and self._needs_proposal() and self.unconditioned is None:
            self._predictor.start_image(
                navigator.current, navigator.image, model, CURRENT_IMAGE_JOB
            )
        if (next_id := navigator.get_next_unfinished_id()) is not None:
            source = navigator.images_by_id[next_id]
            prefetched = self.get_prefetched(source)
            if prefetched is None or (model is not None and prefetched.model is not model):
                image = prefetched.image if prefetched else None
                self._predictor.start_image(source, image, model, NEXT_IMAGE_JOB)

    def invalidate_proposals(self) -> None:
        """Discard the previous model's proposals, except one that is being corrected."""
        self.clear_prefetched()
        if not self._state.has_points:
            self.refresh_proposal()

    def _needs_proposal(self) -> bool:
        is_loaded = self._navigator.image is not None
        return is_loaded and not self._state.labels.accepted and not self.is_hidden

    def _read_shared_proposal(self, *, only_locked: bool) -> Proposal | None:
        """Return None on an image with another rater's labels, which the proposal may reveal."""
        source, proposals = self._navigator.current, self._project.proposals
        if source is None or set(self._project.list_raters(source.id)) - {self._state.rater}:
            return None
        return proposals.get_locked(source.id) if only_locked else proposals.get_proposal(source.id)

    def _reload_statuses(self) -> None:
        self._navigator.reload_statuses()
        self._events.emit_changes(self._events.images_changed)

    def _on_prefetched(self, prefetched: PrefetchedImage) -> None:
        source, proposal = prefetched.source, prefetched.proposal
        if self._navigator.images_by_id.get(source.id, source).mirrored != source.mirrored:
            return  # The mark was changed during the search.
        if source != self._navigator.current:
            self._prefetched = prefetched
        elif proposal and self.unconditioned is None:
            self._show_first_proposal(proposal)
        if proposal and not self._project.write_error:
            self._project.proposals.store_proposals({source.id: proposal})
            if self._navigator.statuses.get(source.id) is ImageStatus.NEW:
                self._navigator.set_status(source.id, ImageStatus.PROPOSED)
            elif source.id in self._navigator.statuses:  # Its review reasons may have changed.
                self._events.emit_changes(self._events.proposal_replaced)

    def _show_first_proposal(self, proposal: Proposal) -> None:
        """Show `proposal`, and advance the selection unless the rater has changed it."""
        signals = [self._events.proposal_changed]
        has_default_selection = self._state.selected_index == self.get_next_unplaced_index()
        self.set_proposal(proposal)
        if has_default_selection:
            self._state.selected_index = self.get_next_unplaced_index()
            signals.append(self._events.selection_changed)
        self._events.emit_changes(*signals)
        self.store_draft()

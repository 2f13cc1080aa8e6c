"""Reload the parts of a session from the project after navigation and edits."""

from collections.abc import Sequence

from napari_clm.project.jobs import JobRunner
from napari_clm.project.records import ImageStatus, ProjectImage
from napari_clm.project.session.events import SessionEvents
from napari_clm.project.session.models import ModelManager
from napari_clm.project.session.navigator import ImageNavigator
from napari_clm.project.session.proposals import ProposalManager
from napari_clm.project.session.state import SessionState, make_empty_labels
from napari_clm.project.session.undo import ViewState
from napari_clm.project.store import Project
from napari_clm.project.store.edits import Edit, LabelEdit, has_group_changes


class Synchronizer:
    """The updates that involve several parts. Signals are emitted once all parts agree."""

    def __init__(
        self,
        project: Project,
        jobs: JobRunner,
        state: SessionState,
        events: SessionEvents,
        navigator: ImageNavigator,
        proposals: ProposalManager,
        models: ModelManager,
    ) -> None:
        self._project = project
        self._jobs = jobs
        self._state = state
        self._events = events
        self._navigator = navigator
        self._proposals = proposals
        self._models = models

    def open_image(self, source: ProjectImage) -> None:
        """Make `source` the current image, with the rater's labels and its proposal."""
        state, events, proposals = self._state, self._events, self._proposals
        prefetched = proposals.get_prefetched(source)
        state.labels = self._project.get_labels(source.id, state.rater)
        self._navigator.load_current_image(source, prefetched.image if prefetched else None)
        proposals.load_proposal(source)
        state.selected_index = proposals.get_next_unplaced_index()
        events.emit_changes(
            events.image_changed,
            events.labels_changed,
            events.proposal_changed,
            events.selection_changed,
        )
        self._start_background_jobs()

    def reload_rater(self, image_id: int | None = None) -> None:
        """Reload everything that depends on the rater, on `image_id` or the current image."""
        navigator = self._navigator
        navigator.order = None
        self._proposals.clear_prefetched()
        navigator.reload_images()
        self._models.update_current_model()
        with self._events.defer_changes():
            if source := navigator.images_by_id[image_id] if image_id else navigator.current:
                self.open_image(source)
            self._events.emit_changes(self._events.rater_changed, self._events.images_changed)

    def reload_project(self) -> None:
        """Reload everything, including what a batch or another window has stored."""
        self._project.reload()
        self._reload_state(reload_images=True)
        self._models.update_current_model()

    def on_committed(self, edits: Sequence[Edit], view_state: ViewState | None) -> None:
        """Reload what `edits` have changed, and restore `view_state` if it is given."""
        current = self._navigator.current
        current_key = current and (current.id, self._state.rater)
        is_local = all(
            isinstance(edit, LabelEdit) and (edit.image, edit.rater) == current_key
            for edit in edits
        )
        previous_status = self._get_current_status()
        self._reload_state(reload_images=not is_local)
        if has_group_changes(edits):  # The models' stored errors have been cleared.
            self._events.emit_changes(self._events.model_changed)
        if view_state is not None:
            self._restore_view(view_state)
        self._proposals.store_draft()
        if not is_local or self._get_current_status() is not previous_status:
            self.update_file_digests()
            self._start_background_jobs()

    def update_file_digests(self) -> None:
        """Hash the newly edited image files in a job, so that later moves are detected."""
        if not self._project.write_error:
            task = self._project.update_file_digests
            self._jobs.submit("Indexing images", task, key="indexing", quiet=True)

    def _get_current_status(self) -> ImageStatus | None:
        current = self._navigator.current
        return self._navigator.statuses[current.id] if current else None

    def _start_background_jobs(self) -> None:
        self._proposals.prefetch_proposals()
        self._models.retrain_automatic_model()

    def _restore_view(self, view_state: ViewState) -> None:
        self._navigator.show_image(view_state.image_id)
        if view_state.layout == self._state.layout:
            self._proposals.set_proposal(view_state.proposal or self._proposals.unconditioned)
            self._state.selected_index = view_state.selected_index
            self._events.emit_changes(self._events.proposal_changed, self._events.selection_changed)

    def _reload_state(self, *, reload_images: bool) -> None:
        """Reload the scheme and the current image; with `reload_images`, also the image list."""
        events = self._events
        has_new_layout = self._state.layout != self._project.stored_scheme
        with events.defer_changes():
            if has_new_layout:
                self._reload_layout()
            if reload_images:
                self._navigator.reload_images()
                events.emit_changes(events.images_changed)
            self._reload_current_image()
            if has_new_layout:
                self._models.update_current_model()

    def _reload_layout(self) -> None:
        """Reindex the proposal and the selection by the project's scheme."""
        state, events, proposals = self._state, self._events, self._proposals
        old_ids, new_ids = state.layout.ids, self._project.stored_scheme.ids
        state.layout = self._project.stored_scheme
        proposals.clear_prefetched()
        if proposals.unconditioned:
            proposals.unconditioned = proposals.unconditioned.reorder_landmarks(old_ids, new_ids)
        if state.selected_index is not None:
            selected_id = old_ids[state.selected_index]
            state.selected_index = new_ids.index(selected_id) if selected_id in new_ids else None
        events.emit_changes(
            events.scheme_changed, events.settings_changed, events.selection_changed
        )

    def _reload_current_image(self) -> None:
        state, events, navigator = self._state, self._events, self._navigator
        if (previous := navigator.current) is None:
            state.labels = make_empty_labels(state.layout)
        else:
            source = navigator.images_by_id.get(previous.id, previous)
            if source.file != previous.file:
                navigator.load_current_image(source)
                events.emit_changes(events.image_changed)
            navigator.current = source
            state.labels = self._project.get_labels(source.id, state.rater)
            is_flipped = source.mirrored != previous.mirrored
            self._proposals.set_proposal(None if is_flipped else self._proposals.unconditioned)
            navigator.set_status(source.id, self._project.get_status(source, state.rater))
        events.emit_changes(events.labels_changed, events.proposal_changed)

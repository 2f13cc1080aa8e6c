"""Construct and connect the parts of a session."""

from napari_clm.core.scheme import Scheme
from napari_clm.project.jobs import JobRunner
from napari_clm.project.session.data import ProjectData
from napari_clm.project.session.editor import LabelEditor
from napari_clm.project.session.events import SessionEvents
from napari_clm.project.session.models import ModelManager
from napari_clm.project.session.navigator import ImageNavigator
from napari_clm.project.session.proposals import ProposalManager
from napari_clm.project.session.raters import RaterManager, get_default_rater
from napari_clm.project.session.repeats import RepeatManager
from napari_clm.project.session.state import SessionState, make_empty_labels
from napari_clm.project.session.synchronizer import Synchronizer
from napari_clm.project.session.undo import UndoStack
from napari_clm.project.store import Project


class Session:
    """One user's work on an open project. For the main thread only.

    Every change is stored before a signal reports it, and one gesture is one undo command.

    Attributes
    ----------
    project : Project
        The store. Views use the parts below instead.
    jobs : JobRunner
    events : SessionEvents
    navigator : ImageNavigator
        The image list and the current image.
    editor : LabelEditor
        The current image's labels, the selected landmark, undo and redo.
    data : ProjectData
        The scheme, image attributes, imports, and the labels of other images.
    raters : RaterManager
    repeats : RepeatManager
    proposals : ProposalManager
    models : ModelManager
    """

    def __init__(self, project: Project, jobs: JobRunner) -> None:
        self.project = project
        self.jobs = jobs
        self.events = events = SessionEvents()
        self._state = state = SessionState(
            get_default_rater(project),
            project.stored_scheme,
            make_empty_labels(project.stored_scheme),
        )
        # The lambdas refer to parts that are constructed later.
        self.navigator: ImageNavigator = ImageNavigator(
            project,
            state,
            events,
            open_image=lambda source: self._synchronizer.open_image(source),
            on_order_changed=lambda: self.proposals.prefetch_proposals(),
        )
        self.models: ModelManager = ModelManager(
            project,
            jobs,
            state,
            events,
            self.navigator,
            on_model_set=lambda: self.proposals.prefetch_proposals(),
            on_model_switched=lambda: self.proposals.invalidate_proposals(),
        )
        self.proposals: ProposalManager = ProposalManager(
            project, jobs, state, events, self.navigator, self.models
        )
        self._synchronizer: Synchronizer = Synchronizer(
            project, jobs, state, events, self.navigator, self.proposals, self.models
        )
        undo_stack = UndoStack(
            project,
            state,
            events,
            on_committed=self._synchronizer.on_committed,
            on_conflict=self._synchronizer.reload_project,
        )
        self.editor = LabelEditor(
            project, state, events, self.navigator, self.proposals, undo_stack
        )
        self.data = ProjectData(project, state, undo_stack)
        self.raters = RaterManager(
            project,
            state,
            events,
            self.proposals,
            undo_stack,
            on_rater_changed=self._synchronizer.reload_rater,
        )
        self.repeats = RepeatManager(
            project,
            state,
            self.navigator,
            undo_stack,
            on_rater_changed=self._synchronizer.reload_rater,
        )

        self.models.update_current_model()
        if self.navigator.images:
            self.navigator.show_image(self.navigator.get_resume_image_id())
        self._synchronizer.update_file_digests()

    @property
    def rater(self) -> str:
        """The name under which edits are stored."""
        return self._state.rater

    @property
    def scheme(self) -> Scheme:
        return self.project.scheme

    def load_external_changes(self) -> None:
        """Reload the project if a batch or another window has stored anything."""
        if self.project.has_external_changes:
            self._synchronizer.reload_project()

    def close(self) -> None:
        """Emit `closing`, disconnect all slots and close the project."""
        self.events.closing.emit()
        self._state.is_closed = True
        self.events.disconnect()
        self.project.close()

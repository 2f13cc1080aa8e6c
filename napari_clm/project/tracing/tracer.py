"""Trace or fill one outline on one image."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from napari_clm.core.errors import ClmError
from napari_clm.core.frozen_model import BoolArray, FloatArray, IntArray
from napari_clm.core.landmarks import Landmarks, LandmarkState
from napari_clm.core.scheme import Outline, Scheme
from napari_clm.core.spline import NO_INDEX
from napari_clm.project import landmark_operations
from napari_clm.project.session import Session
from napari_clm.project.tracing import order
from napari_clm.project.tracing.knots import Knots, merge_clicks

MAX_EXAMPLES = 9  # For each rater.
MIN_START_SHIFT = 0.1  # Of the perimeter. A start nearer than this to the expected one is kept.


class TracedOutline(NamedTuple):
    """The (k, 2) `points` to place on the landmarks `indices`, and how they were reordered."""

    indices: IntArray
    points: FloatArray
    is_reversed: bool
    is_shifted: bool


class MissingAnchorError(ClmError):
    """Filling would have to interpolate the anatomical point `name`."""

    def __init__(self, name: str) -> None:
        super().__init__(f"Click {name} first: it is an anatomical point, which is never spaced.")
        self.name = name


class OutlineTracer:
    """Turns clicks into the points of `outline`.

    The first clicks are the landmarks `anchor_names`; the others follow the edge. Without
    `anchor_names` and `has_fixed_points`, the clicks run from the outline's first point to its
    last. Points that a person placed stay fixed, unless the whole outline is being traced again.

    Parameters
    ----------
    scheme : Scheme
    outline : Outline
    landmarks : Landmarks
        The current image's labels.
    relative_spacing : (2,) array
        The factors that make pixels square.
    examples : sequence of (n, 2) arrays
        The landmarks of accepted images, with the current image's handedness.
    proposal : (n, 2) array, optional
        A model's points for the current image.
    """

    def __init__(
        self,
        scheme: Scheme,
        outline: Outline,
        landmarks: Landmarks,
        relative_spacing: FloatArray,
        examples: Sequence[FloatArray] = (),
        proposal: FloatArray | None = None,
    ) -> None:
        self.outline = outline
        self._proportions = relative_spacing
        indices = scheme.get_indices(outline.landmarks)
        present = np.flatnonzero(landmarks.states[indices] != LandmarkState.ABSENT)
        if len(present) < 2:
            raise ClmError(f"Fewer than 2 points of {outline.name} are not marked as absent.")
        self._indices = indices if outline.closed else indices[present[0] : present[-1] + 1]
        self.names = [scheme.landmarks[index] for index in self._indices]
        placed = landmarks.points * relative_spacing
        self._points, self._states = placed[self._indices], landmarks.states[self._indices]
        self._is_present = self._states != LandmarkState.ABSENT
        self._is_manual = (landmarks.has_position & ~landmarks.from_model)[self._indices]
        self.is_retraced = bool(self._is_manual[self._is_present].all())
        self._is_fixed = self._is_manual & (not self.is_retraced)
        self.has_fixed_points = bool(self._is_fixed.any())
        self._is_anchor = np.isin(self.names, scheme.list_anchors(outline)) & self._is_present
        self._is_requested = self._select_requested_points()
        self.anchor_names = [self.names[index] for index in np.flatnonzero(self._is_requested)]
        self.needs_edge = not (self._is_requested | self._is_fixed)[self._is_present].all()

        references = [
            order.align_reference(example * relative_spacing, placed, self._indices)
            for example in examples
        ]
        if proposal is not None:
            references.append(order.Reference(proposal[self._indices] * relative_spacing, True))
        self._references = order.list_usable_references(references)
        if not self._references and not self._is_anchor[1:-1].any():
            partner = order.mirror_partner(scheme, placed, self._indices)
            self._references = order.list_usable_references([partner])

    @classmethod
    def from_session(cls, session: Session, outline: Outline, scheme: Scheme | None = None) -> Self:
        """Create a tracer for the current image; `scheme` is given if it is about to be set."""
        if session.navigator.current is None or session.navigator.image is None:
            raise session.navigator.load_error or ClmError("No image is open.")
        landmarks, relative_spacing = (
            session.editor.labels.landmarks,
            session.navigator.image.calibration.relative_spacing,
        )
        if scheme is not None:
            landmarks = landmarks.reorder_landmarks(session.scheme.landmarks, scheme.landmarks)
            return cls(scheme, outline, landmarks, relative_spacing)
        examples = [
            labels.landmarks.points
            * (1 if image.mirrored == session.navigator.current.mirrored else order.MIRROR)
            for rater in session.raters.list_names()
            for image_id, labels in session.data.get_latest_accepted(rater, MAX_EXAMPLES).items()
            if (image := session.navigator.images_by_id.get(image_id))
            and image_id != session.navigator.current.id
            and not image.excluded
        ]
        # The displayed proposal follows the outline's own points, even if they run backwards.
        indices = session.scheme.get_indices(outline.landmarks)
        proposal = session.proposals.condition_on_landmarks(
            landmark_operations.set_landmark_state(landmarks, indices, LandmarkState.UNPLACED)
        )
        # A flag on the whole image means that the proposal may not show the outline's direction.
        is_usable = proposal and all(reason.landmark_indices for reason in proposal.review_reasons)
        points = proposal.points if proposal and is_usable else None
        return cls(session.scheme, outline, landmarks, relative_spacing, examples, points)

    def compute_path(self, clicks: FloatArray) -> FloatArray:
        """Return the (m, 2) polyline that previews the (k, 2) `clicks`; it may be empty."""
        try:
            points = self._create_knots(clicks).resample() / self._proportions
        except ClmError:
            return clicks[len(self.anchor_names) :]
        return np.vstack([points, points[: self.outline.closed]])

    def validate_clicks(self, clicks: FloatArray) -> None:
        """Raise `ClmError` if the (k, 2) `clicks` are too few for `trace_outline`."""
        self._create_knots(clicks).resample()

    def trace_outline(self, clicks: FloatArray) -> TracedOutline:
        """Return the outline through the (k, 2) `clicks`, in pixels, in the scheme's order."""
        knots = self._create_knots(clicks)
        if self.outline.closed and not self.anchor_names and not self.has_fixed_points:
            return self._trace_loop(knots)
        return self._choose_order(knots, self._is_fixed)

    def fill_outline(self) -> TracedOutline:
        """Return the outline with its unplaced points spaced between the placed ones."""
        located = np.flatnonzero(~np.isnan(self._points[:, 0]))
        is_gap = self._states == LandmarkState.UNPLACED
        if len(located) and not self.outline.closed:
            is_gap[: located[0]] = is_gap[located[-1] :] = False
        if len(located) < (3 if self.outline.closed else 2) or not is_gap.any():
            raise ClmError(
                f"Place a few points of {self.outline.name} first, skipping those between."
            )
        if (is_gap & self._is_anchor).any():
            raise MissingAnchorError(self.names[np.argmax(is_gap & self._is_anchor)])
        knots = Knots(self._points[located], located, len(self.names), self.outline.closed)
        # Only plain clicks can be renumbered, and only if they span the outline.
        is_locked = ~is_gap & ~(self._is_manual & (self._states == LandmarkState.PLACED))
        if not self.outline.closed and is_locked[[0, -1]].any():
            is_locked = ~is_gap
        result = self._choose_order(knots, is_locked)
        if result.is_reversed or result.is_shifted:
            return result
        is_new = np.isin(result.indices, self._indices[is_gap])
        return result._replace(indices=result.indices[is_new], points=result.points[is_new])

    def _select_requested_points(self) -> BoolArray:
        """The points to ask for by name: none if tracing from end to end clicks all anchors."""
        is_requested = self._is_anchor.copy()
        interior = slice(1, None if self.outline.closed else -1)
        if not self.has_fixed_points and not is_requested[interior].any():
            return np.zeros_like(is_requested)
        if not self.outline.closed:
            is_requested[[0, -1]] = True
        return is_requested & ~self._is_fixed

    def _create_knots(self, clicks: FloatArray) -> Knots:
        clicks = clicks * self._proportions
        anchor_count, closed = len(self.anchor_names), self.outline.closed
        if len(clicks) < anchor_count:
            raise ClmError(f"Click {self.anchor_names[len(clicks)]} first, or press Esc to stop.")
        if anchor_count or self.has_fixed_points:
            anchors = np.where(self._is_fixed[:, None], self._points, np.nan)
            anchors[self._is_requested] = clicks[:anchor_count]
            return merge_clicks(anchors, clicks[anchor_count:], closed)
        indices = np.full(len(clicks), NO_INDEX)
        if not closed:
            indices[-1:] = len(self.names) - 1
        indices[:1] = 0
        return Knots(clicks, indices, len(self.names), closed)

    def _choose_order(self, knots: Knots, is_locked: BoolArray) -> TracedOutline:
        """Choose among the orders of `knots` that do not move the points `is_locked`."""
        has_two_sides = self.outline.closed and (knots.indices != NO_INDEX).sum() == 2
        orders = [
            candidate
            for candidate in knots.iter_orders()
            if self._preserves_points(candidate, is_locked)
            and (self._references or not candidate.is_shifted)
        ]
        if not self._references and not has_two_sides:
            orders = orders[:1]
        candidates = np.array([candidate.resample() for candidate in orders])
        if len(orders) == 1:
            best = 0
        elif self._references:
            is_compound = np.array([other.is_reversed and other.is_shifted for other in orders])
            best = order.choose_order(candidates, is_compound, self._references)
        else:
            best = order.choose_even_order(candidates)
        is_changed = self._is_present & ~is_locked & ~np.isnan(candidates[best, :, 0])
        return self._create_result(candidates[best], is_changed, orders[best])

    def _preserves_points(self, knots: Knots, is_locked: BoolArray) -> bool:
        is_checked = (knots.indices != NO_INDEX) & is_locked[knots.indices]
        return np.array_equal(knots.points[is_checked], self._points[knots.indices[is_checked]])

    def _trace_loop(self, knots: Knots) -> TracedOutline:
        """Trace a closed outline whose only anchor is its start, which may be anywhere on it."""
        points, count = knots.resample(), knots.count
        if self._references:
            steps = np.arange(count)
            orders = np.vstack([steps[:, None] + steps, steps[:, None] - steps]) % count
            is_shifted = np.minimum(steps, count - steps) >= MIN_START_SHIFT * count
            is_compound = np.append(np.zeros(count, bool), is_shifted)
            best = order.choose_order(points[orders], is_compound, self._references)
            is_reversed, shift = divmod(best, count)
            shift *= is_shifted[shift]
            points = points[orders[is_reversed * count + shift]]
            knots = replace(knots, is_reversed=bool(is_reversed), is_shifted=bool(shift))
        return self._create_result(points, self._is_present, knots)

    def _create_result(
        self, points: FloatArray, is_changed: BoolArray, knots: Knots
    ) -> TracedOutline:
        return TracedOutline(
            self._indices[is_changed],
            points[is_changed] / self._proportions,
            knots.is_reversed,
            knots.is_shifted,
        )

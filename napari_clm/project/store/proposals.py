"""Storage of a model's predicted points. Nothing here can write a label."""

from collections.abc import Callable, Mapping
from functools import cache

import numpy as np

from napari_clm.core.review import ReviewReasons, format_reasons, parse_reasons
from napari_clm.project.records import Proposal, StoredScheme
from napari_clm.project.store import keys
from napari_clm.project.store.database import Database

SHARED_RATER_KEY = ""  # The `rater` of a proposal that is not one rater's draft.


@cache
def get_proposal_dtype(ndim: int) -> np.dtype[np.void]:
    """Return the record type of one proposed point with `ndim` coordinates."""
    return np.dtype([("id", "<i4"), ("point", "<f8", ndim), ("sigma", "<f8")])


class ProposalRepository:
    """The latest proposal for each image, and the drafts that raters are correcting.

    A draft is stored with its covariance, so that an unfinished image reopens exactly as it was.
    A locked proposal is not replaced by later searches.
    """

    def __init__(self, database: Database, get_stored_scheme: Callable[[], StoredScheme]) -> None:
        self._database = database
        self._get_stored_scheme = get_stored_scheme

    def store_proposals(
        self, proposals: Mapping[int, Proposal], stored_scheme: StoredScheme | None = None
    ) -> None:
        """Store proposals, except on images whose proposal is locked.

        Parameters
        ----------
        proposals : mapping
            A proposal for each image id.
        stored_scheme : StoredScheme, optional
            The landmark order of `proposals`; by default the project's.
        """
        with self._database.transaction():
            locked_ids = self.get_locked_image_ids()
            for image_id, proposal in proposals.items():
                if image_id not in locked_ids:
                    self._write(
                        image_id,
                        SHARED_RATER_KEY,
                        proposal,
                        stored_scheme or self._get_stored_scheme(),
                    )

    def lock_proposals(self, proposals: Mapping[int, Proposal]) -> None:
        """Store and lock proposals that a single-image search cannot reproduce, as a track's."""
        with self._database.transaction():
            for image_id, proposal in proposals.items():
                self._write(image_id, SHARED_RATER_KEY, proposal, self._get_stored_scheme())
            locked_ids = sorted({*self.get_locked_image_ids(), *proposals})
            self._database.set_preference(keys.LOCKED_PROPOSALS, locked_ids)

    def get_locked(self, image_id: int) -> Proposal | None:
        """Return the image's proposal if it is locked."""
        return self.get_proposal(image_id) if image_id in self.get_locked_image_ids() else None

    def get_locked_image_ids(self) -> set[int]:
        """Return the ids of the images whose proposals are locked."""
        return set(self._database.get_preference(keys.LOCKED_PROPOSALS) or ())

    def unlock_proposal(self, image_id: int) -> None:
        """Unlock the image's proposal, so that the next search replaces it."""
        if image_id in (locked_ids := self.get_locked_image_ids()):
            self._database.set_preference(keys.LOCKED_PROPOSALS, sorted(locked_ids - {image_id}))

    def delete_proposals(self, image_id: int) -> None:
        """Delete the image's proposal and all raters' drafts, even if they are locked."""
        self.unlock_proposal(image_id)
        self._database.execute("DELETE FROM proposals WHERE image = ?", image_id)

    def get_proposal(self, image_id: int) -> Proposal | None:
        """Return the image's latest proposal."""
        return self.get_draft(image_id, SHARED_RATER_KEY)

    def get_all(self) -> dict[int, Proposal]:
        """Return the latest proposals by image id."""
        return self._read("rater = ?", SHARED_RATER_KEY)

    def get_uncertainties(self) -> dict[int, tuple[bool, float]]:
        """Return each proposal's review flag and relative uncertainty, by image id."""
        sql = "SELECT image, review_reasons, relative_uncertainty FROM proposals WHERE rater = ?"
        rows = self._database.execute(sql, SHARED_RATER_KEY)
        return {image_id: (bool(reasons), uncertainty) for image_id, reasons, uncertainty in rows}

    def get_review_reasons(self) -> dict[int, ReviewReasons]:
        """Return the reasons of each flagged proposal by image id, in the project's order."""
        sql = "SELECT image, review_reasons FROM proposals WHERE rater = ? AND review_reasons != ''"
        rows, ids = self._database.execute(sql, SHARED_RATER_KEY), self._get_stored_scheme().ids
        return {image_id: parse_reasons(text, ids) for image_id, text in rows}

    def get_draft(self, image_id: int, rater: str) -> Proposal | None:
        """Return the proposal that `rater` is correcting on the image."""
        return self._read("rater = ? AND image = ?", rater, image_id).get(image_id)

    def set_draft(self, image_id: int, rater: str, proposal: Proposal | None) -> None:
        """Store the proposal that `rater` is correcting, or with None delete it."""
        if proposal is None:
            sql = "DELETE FROM proposals WHERE rater = ? AND image = ?"
            self._database.execute(sql, rater, image_id)
        else:
            self._write(image_id, rater, proposal, self._get_stored_scheme())

    def _write(
        self, image_id: int, rater: str, proposal: Proposal, stored_scheme: StoredScheme
    ) -> None:
        records = np.empty(len(stored_scheme.ids), get_proposal_dtype(stored_scheme.scheme.ndim))
        records["id"] = stored_scheme.ids
        records["point"], records["sigma"] = proposal.points, proposal.sigma
        covariance = None if rater == SHARED_RATER_KEY else proposal.covariance
        self._database.execute(
            "REPLACE INTO proposals VALUES (?, ?, ?, ?, ?, ?)",
            *(
                image_id,
                rater,
                format_reasons(proposal.review_reasons, stored_scheme.ids),
                proposal.relative_uncertainty,
                records.tobytes(),
            ),
            None if covariance is None else covariance.astype("<f8").tobytes(),
        )

    def _read(self, condition: str, *parameters: object) -> dict[int, Proposal]:
        stored_scheme = self._get_stored_scheme()
        sql = f"SELECT image, review_reasons, points, covariance FROM proposals WHERE {condition}"
        proposals = {}
        for image_id, reason_text, packed, covariance in self._database.execute(sql, *parameters):
            records = np.frombuffer(packed, get_proposal_dtype(stored_scheme.scheme.ndim))
            points = records["point"].copy()
            if covariance is not None:
                covariance = np.frombuffer(covariance, "<f8").reshape(points.size, points.size)
            landmark_ids = records["id"].tolist()
            reasons = parse_reasons(reason_text, landmark_ids)
            proposal = Proposal(points, records["sigma"].copy(), reasons, covariance)
            proposals[image_id] = proposal.reorder_landmarks(landmark_ids, stored_scheme.ids)
        return proposals

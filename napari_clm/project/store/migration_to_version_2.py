"""The migration step from project format version 1 to 2.

The texts and identifiers here are those of the two versions. They are written out, and not
imported, so that later changes to labels or keys cannot change this step.
"""

import json
import re
from typing import Any

import numpy as np

from napari_clm.project.store.database import Database
from napari_clm.project.store.schema import SCHEMA_STATEMENTS

# Old table: (new table, the old columns in the new table's order).
REBUILT_TABLES = {
    "images": ("images", "*"),
    "revisions": ("revisions", "id, image, rater, time, action, '', 0, accepted, by_hand, marks"),
    "heads": ("latest_revisions", "*"),
    "facts": ("attributes", "*"),
    # A low score was the only reason for a review flag.
    "proposals": (
        "proposals",
        "image, rater, iif(review, 'low_score', ''), doubt, points, covariance",
    ),
    "models": ("models", "*"),
}
# The first match applies; the group is the action's subject.
ACTION_PATTERNS = {
    "Edit": "edit",
    "Accept": "accept",
    "Take back acceptance": "revoke_acceptance",
    "Import": "import_labels",
    "Import raters": "import_raters",
    "Swap back": "swap_landmarks",
    "Move points": "move_points",
    "Clear points": "clear_points",
    "Clear all points": "clear_all_points",
    "Place (.+)": "place_landmark",
    "Move (.+)": "move_landmark",
    "Nudge (.+)": "nudge_landmark",
    "Clear (.+)": "clear_landmark",
    "Mark (.+) as seen": "mark_visible",
    "Mark (.+) as estimated": "mark_estimated",
    "Mark (.+) as absent": "mark_absent",
    "Trace (.+)": "trace_outline",
    "Fill (.+)": "fill_outline",
    "Go back to (.+)": "restore_revision",
    "Add (.+)": "add_to_scheme",
    "(.*)": "other",
}
CALIBRATION_SOURCES = {
    "uncalibrated": "none",
    "pixel spacing": "patient",
    "detector spacing (magnified)": "detector",
    "ultrasound region": "ultrasound",
    "file header": "file",
    "ruler": "ruler",
    "given pixel size": "given",
}
PREFERENCE_KEYS = {
    "folder": "image_directory",
    "chosen model": "selected_model_id",
    "kept proposals": "locked_proposals",
    "example image": "example_image",
}
PREFERENCE_PREFIXES = {
    "rater of ": "rater:",
    "blind rater ": "blind:",
    "settings of ": "settings:",
}
DEFAULT_METHOD = "mr-clm"
LANDMARK_DTYPE = np.dtype(
    [("id", "<i4"), ("state", "i1"), ("from_model", "?"), ("point", "<f8", 2)]
)


def migrate_database(database: Database) -> None:
    """Convert a version-1 database to version 2, within the caller's transaction."""
    _rebuild_tables(database)
    _convert_actions(database)
    _convert_attributes(database)
    _rename_preferences(database)
    _split_patch_settings(database)
    _clear_circular_errors(database)
    # Version 1 counted the frames of some files differently, so they are listed again.
    image_ids = [image_id for (image_id,) in database.execute("SELECT id FROM images")]
    database.set_preference("unverified_images", image_ids)


def _rebuild_tables(database: Database) -> None:
    """Recreate the changed tables. `model_files`, which is most of the file, is not copied."""
    sequences = database.execute("SELECT name, seq FROM sqlite_sequence")
    database.execute("DROP VIEW labels")
    for old_table in REBUILT_TABLES:
        database.execute(f"CREATE TEMP TABLE old_{old_table} AS SELECT * FROM {old_table}")
        database.execute(f"DROP TABLE {old_table}")
    unchanged = {sql for (sql,) in database.execute("SELECT sql FROM sqlite_master")}
    for statement in SCHEMA_STATEMENTS[2]:
        if statement not in unchanged:
            database.execute(statement)
    for old_table, (new_table, columns) in REBUILT_TABLES.items():
        database.execute(f"INSERT INTO {new_table} SELECT {columns} FROM old_{old_table}")
        database.execute(f"DROP TABLE old_{old_table}")
    # Preferences may still hold the id of a deleted model or image, which must not be reused.
    database.execute("DELETE FROM sqlite_sequence")
    for table, last_id in sequences:
        database.insert_row("sqlite_sequence", name=table, seq=last_id)


def _convert_actions(database: Database) -> None:
    rows = database.execute("SELECT id, action FROM revisions")
    actions = {text: _parse_action(text) for text in {text for _, text in rows}}
    sql = "UPDATE revisions SET action = ?, action_subject = ?, is_undo = ? WHERE id = ?"
    for revision_id, text in rows:
        database.execute(sql, *actions[text], revision_id)


def _parse_action(text: str) -> tuple[str, str, bool]:
    """Return the identifier, the subject, and whether the action was an undo."""
    action_text = text.removeprefix("Undo: ")
    return next(
        (identifier, "".join(match.groups()), action_text != text)
        for pattern, identifier in ACTION_PATTERNS.items()
        if (match := re.fullmatch(pattern, action_text, re.DOTALL))
    )


def _convert_attributes(database: Database) -> None:
    database.execute("UPDATE attributes SET name = 'pixel_size' WHERE name = 'pixel size'")
    sql = "SELECT id, name, value FROM attributes WHERE name IN ('scheme', 'calibration')"
    for attribute_id, name, text in database.execute(sql):
        if (value := json.loads(text)) is None:
            continue
        if name == "scheme":
            value["scheme"]["ndim"] = 2
        else:
            value[1] = CALIBRATION_SOURCES[value[1]]
        sql = "UPDATE attributes SET value = ? WHERE id = ?"
        database.execute(sql, json.dumps(value), attribute_id)


def _rename_preferences(database: Database) -> None:
    for (old_key,) in database.execute("SELECT name FROM preferences"):
        new_key = PREFERENCE_KEYS.get(old_key, old_key)
        for old_prefix, new_prefix in PREFERENCE_PREFIXES.items():
            if old_key.startswith(old_prefix):
                new_key = new_prefix + old_key.removeprefix(old_prefix)
        database.execute("UPDATE preferences SET name = ? WHERE name = ?", new_key, old_key)


def _split_patch_settings(database: Database) -> None:
    """Move the patch settings that all methods shared into the settings of single methods.

    They go to each method whose settings were edited and to each method that was trained with
    them, or else to the default method. The other methods return to their defaults.
    """
    shared = database.get_preference("patch settings")
    if shared is None:
        return
    patch_settings = {
        "patch_size": shared["size"],
        "patch_sizes": shared["sizes"],
        "landmarks": shared["landmarks"],
    }
    sql = "SELECT name FROM preferences WHERE name GLOB 'settings:*'"
    keys = {key for (key,) in database.execute(sql)}
    sql = "SELECT method, settings, landmark_ids FROM models WHERE source_rater IS NULL"
    for method, settings, landmark_ids in database.execute(sql):
        if _has_patch_settings(json.loads(settings), json.loads(landmark_ids), patch_settings):
            keys.add(f"settings:{method}")
    for key in keys or {f"settings:{DEFAULT_METHOD}"}:
        database.set_preference(key, database.get_preference(key, {}) | patch_settings)
    database.execute("DELETE FROM preferences WHERE name = 'patch settings'")


def _has_patch_settings(
    model_settings: dict[str, Any], landmark_ids: dict[str, int], patch_settings: dict[str, Any]
) -> bool:
    """Return whether a model, whose settings name landmarks, was trained with `patch_settings`."""
    sizes = {landmark_ids.get(name): size for name, size in model_settings["patch_sizes"].items()}
    searched_ids = {landmark_ids.get(name) for name in model_settings["landmarks"]}
    return (
        model_settings["patch_size"] == patch_settings["patch_size"]
        and sizes == dict(patch_settings["patch_sizes"])
        and searched_ids == set(patch_settings["landmarks"])
    )


def _clear_circular_errors(database: Database) -> None:
    """Clear held-out errors that may have been scored against a model's own points.

    Superseded revisions count too, because an error may predate their correction.
    """
    rows = database.execute("SELECT packed_landmarks FROM revisions WHERE accepted")
    if any(np.frombuffer(packed, LANDMARK_DTYPE)["from_model"].any() for (packed,) in rows):
        database.execute("UPDATE models SET error = NULL, unit = ''")

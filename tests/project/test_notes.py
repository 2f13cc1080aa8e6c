import csv

from napari_clm.api import exporting
from napari_clm.api.importing import import_records, index_records
from napari_clm.api.resolve import resolve_data
from napari_clm.core.progress import ignore_progress
from napari_clm.core.scheme import Measurement
from napari_clm.io.formats import FormatOptions
from napari_clm.io.formats.registry import FORMATS
from napari_clm.io.formats.writing import list_unsupported_features
from tests.session_helpers import import_ground_truth

NOTE = '=1+1, "blurred" <b>'


def test_note_reaches_tables_and_survives_export_and_import(session, image_directory, monkeypatch):
    monkeypatch.setattr(type(session.models), "retrain_automatic_model", lambda _: None)
    import_ground_truth(session, range(2))
    width = Measurement(name="Width", kind="distance", of=session.scheme.landmarks[:2])
    session.data.set_scheme(session.scheme.replace(measurements=[width]))
    images = session.navigator.images
    session.data.update_images([images[0].id, images[2].id], note=NOTE)

    rows = exporting.measure_project(session, None, ignore_progress)
    assert [row["note"] for row in rows[:2]] == [NOTE, ""]
    study = exporting.build_project_study(session, None, "unflagged", ignore_progress)
    for table_name in ("values", "exclusions"):
        assert study.make_table(table_name).to_records()[0]["Note"] == NOTE

    annotations, path = exporting.read_accepted_records(session, None), image_directory / "a.csv"
    assert "the notes on images" in list_unsupported_features(annotations, FORMATS["tps"])
    exporting.export_landmarks(session, annotations, path, FormatOptions(format="csv"))
    assert next(csv.DictReader(path.read_text().splitlines()))["note"] == f"'{NOTE}"

    session.editor.undo()
    assert not any(image.note for image in session.navigator.images)
    imported = resolve_data(path)
    session.data.update_images([images[0].id], note="Braces")
    for _ in range(2):
        import_records(session, index_records(imported.records, images), imported.scheme)
        assert session.navigator.images[0].note == f"Braces; {NOTE}"

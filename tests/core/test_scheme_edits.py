import random

import pytest

from napari_clm.core import scheme_edits as edits
from napari_clm.core.errors import ClmError
from napari_clm.core.scheme import Construction, Measurement, Outline, Scheme
from napari_clm.io.scheme_file import read_scheme

SCHEME = Scheme(
    landmarks=("a", "b", "c", "d"),
    descriptions={"a": "The first."},
    outlines=[Outline(name="a", landmarks=("a", "b", "c"))],
    pairs=[("a", "d")],
    reference=("a", "b"),
    measurements=[
        Measurement(name="a", kind="distance", of=("a", "d")),
        Measurement(name="edge", kind="length", of=("a",)),
        Measurement(name="share", kind="ratio", of=("a", "edge")),
    ],
)


def get_operands(scheme):
    return {measurement.name: measurement.of for measurement in scheme.measurements}


def test_rename_landmark_updates_only_landmark_references():
    scheme = edits.rename_landmark(SCHEME, "a", " z ")
    assert scheme.landmarks == ("z", "b", "c", "d")
    assert scheme.descriptions == {"z": "The first."}
    assert scheme.outlines == (Outline(name="a", landmarks=("z", "b", "c")),)
    assert (scheme.pairs, scheme.reference) == ((("z", "d"),), ("z", "b"))
    assert get_operands(scheme) == {"a": ("z", "d"), "edge": ("a",), "share": ("a", "edge")}


def test_rename_outline_and_measurement_update_operands():
    scheme = edits.rename_measurement(edits.rename_outline(SCHEME, "a", "rim"), "a", "gap")
    assert get_operands(scheme) == {"gap": ("a", "d"), "edge": ("rim",), "share": ("gap", "edge")}


def test_remove_functions_drop_only_dependent_items():
    scheme = edits.remove_landmarks(SCHEME, ["d"])
    assert edits.list_removed_items(SCHEME, scheme) == ["measurement 'a'", "measurement 'share'"]
    assert (scheme.pairs, scheme.outlines) == ((), SCHEME.outlines)
    assert list(get_operands(edits.remove_outline(SCHEME, "a"))) == ["a"]
    assert list(get_operands(edits.remove_measurement(SCHEME, "edge"))) == ["a"]


def test_move_landmark_keeps_outline_order():
    scheme = edits.move_landmark(SCHEME, "a", 2)
    assert scheme.landmarks == ("b", "c", "a", "d")
    assert scheme.outlines == SCHEME.outlines
    assert list(scheme.get_indices("a")) == [2]


def test_add_outline_adds_landmarks_and_set_pair_replaces_pair():
    scheme = edits.set_pair(edits.add_outline(SCHEME, "rim", 3, True), "d", "rim_2")
    assert scheme.landmarks[4:] == scheme.outlines[1].landmarks == ("rim_1", "rim_2", "rim_3")
    assert scheme.pairs == (("d", "rim_2"),)


@pytest.mark.parametrize(
    ("edit", "arguments", "message"),
    [
        (edits.add_landmark, ["b"], "already called 'b'"),
        (edits.add_landmark, ["  "], "needs a name"),
        (edits.rename_landmark, ["a", "b"], "already called 'b'"),
        (edits.rename_landmark, ["x", "y"], "no landmark called 'x'"),
        (edits.add_outline, ["rim", 1, False], "from 2"),
        (edits.set_pair, ["a", "a"], "two different"),
        (edits.set_measurement, ["m", "angle", ["a", "b"]], "takes 3 points"),
        (edits.set_measurement, ["m", "difference", ["a", "share"]], "length and ratio"),
    ],
)
def test_scheme_edits_reject_invalid_arguments(edit, arguments, message):
    with pytest.raises(ClmError, match=message):
        edit(SCHEME, *arguments)


def test_scheme_edits_keep_scheme_valid_in_random_sequences():
    rng = random.Random(0)
    scheme, success_count = SCHEME, 0
    for _ in range(600):
        x, y, z = rng.choices("abcdef", k=3)
        edit, *arguments = rng.choice(
            [
                (edits.add_landmark, x, "A description."),
                (edits.rename_landmark, x, y),
                (edits.remove_landmarks, [x]),
                (edits.move_landmark, x, rng.randrange(9)),
                (edits.set_outline, Outline(name=x, landmarks=(y, z))),
                (edits.set_anchors, [x, y], x < z),
                (edits.rename_outline, x, y),
                (edits.remove_outline, x),
                (edits.set_pair, x, y),
                (edits.set_reference, (x, y)),
                (edits.set_measurement, x, rng.choice(["distance", "width", "ratio"]), (y, z)),
                (edits.rename_measurement, x, y),
                (edits.remove_measurement, x),
            ]
        )
        try:
            scheme = edit(scheme, *arguments)
        except ClmError:
            continue
        success_count += 1
        assert Scheme(**scheme.model_dump()).model_dump() == scheme.model_dump()
    assert success_count > 200


def test_list_anchors_infers_anchors_until_set_and_tracks_edits():
    scheme = edits.add_outline(Scheme(), "rim", 6, closed=True)
    scheme = edits.set_landmark_description(scheme, "rim_2", "The apex.")
    scheme = edits.rename_landmark(scheme, "rim_3", "notch")
    scheme = edits.set_measurement(scheme, "gap", "distance", ["rim_2", "rim_5"])
    assert scheme.list_anchors(scheme.outlines[0]) == ("rim_2", "notch", "rim_5")
    scheme = edits.set_anchors(edits.set_anchors(scheme, ["rim_1"], True), ["rim_2"], False)
    scheme = edits.remove_landmarks(edits.rename_landmark(scheme, "rim_1", "tip"), ["notch"])
    assert scheme.outlines[0].anchors == ("tip", "rim_5")


def test_outline_rejects_anchor_outside_its_landmarks():
    with pytest.raises(ValueError, match="anchor 'c'"):
        Outline(name="edge", landmarks=("a", "b"), anchors=("c",))


def test_rename_updates_constructions_measurements_and_short_labels():
    scheme = edits.rename_landmark(read_scheme("cephalometry_full"), "molar_occlusion", "molar")
    scheme = edits.rename_construction(scheme, "Occlusal plane", "FOP")
    dependencies = scheme.list_dependencies(scheme.measurement_by_name["Wits"])
    assert {"molar", "FOP"} < set(dependencies)
    assert [scheme.get_short_label(name) for name in ("molar", "FOP")] == ["M6", "OP"]
    with pytest.raises(ClmError, match="'sella' is listed 2 times"):
        edits.rename_construction(scheme, "FOP", "sella")


def test_remove_prunes_what_depends_on_a_landmark_or_construction():
    scheme = read_scheme("cephalometry_full")
    without_landmark = edits.remove_landmarks(scheme, ["premolar_occlusion"])
    without_line = edits.remove_construction(scheme, "Occlusal plane")
    assert without_landmark.constructions == without_line.constructions
    removed_names = set(scheme.quantities) - set(without_line.quantities)
    assert removed_names == {"SN-OP", "Wits", "Overjet", "Overbite"}
    assert "construction 'AO'" in edits.list_removed_items(scheme, without_landmark)


def test_set_construction_refuses_a_cycle():
    line = Construction(name="Occlusal plane", kind="line", of=("sella", "AO"))
    with pytest.raises(ClmError, match="cannot depend on itself"):
        edits.set_construction(read_scheme("cephalometry_full"), line)


def test_set_measurement_keeps_source_only_for_the_same_definition():
    scheme = read_scheme("cephalometry")
    for operands, has_source in (("subspinale", True), ("pogonion", False)):
        edited = edits.set_measurement(scheme, "SNA", "angle", ["sella", "nasion", operands])
        assert bool(edited.measurements[0].source) == has_source

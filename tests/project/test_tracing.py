import numpy as np
import pytest
from numpy.testing import assert_allclose

from napari_clm.core.errors import ClmError
from napari_clm.core.landmarks import Landmarks, LandmarkState
from napari_clm.core.scheme import Outline, Scheme
from napari_clm.io.scheme_file import read_scheme
from napari_clm.project import landmark_operations
from napari_clm.project.tracing.tracer import MissingAnchorError, OutlineTracer

POINT_COUNT = 24
NAMES = tuple(f"rim_{index}" for index in range(POINT_COUNT))
CONTEXT = np.array([(-150.0, -100), (-150, 120), (170, 40)])
MIRROR = np.array([1, -1])


def make_circle(degrees):
    return 100 * np.column_stack([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))])


EVEN = make_circle(np.arange(POINT_COUNT) * 15)
# Anchors at 0, 12 and 18, with sections of 90, 90 and 180 degrees.
UNEVEN = make_circle(np.interp(np.arange(POINT_COUNT), [0, 12, 18, 24], [0, 90, 180, 360]))
LINE = np.linspace((0.0, -115), (0, 115), POINT_COUNT)


def create_tracer(
    anchors=(), closed=True, placed=None, example=None, relative_spacing=(1, 1), **extra
):
    """`placed` maps landmark indices to points; `example` is the outline of an accepted image."""
    outline = Outline(
        name="rim", landmarks=NAMES, closed=closed, anchors=[NAMES[index] for index in anchors]
    )
    scheme = Scheme(landmarks=(*NAMES, "a", "b", "c"), outlines=[outline])
    landmarks = Landmarks.create_empty(len(scheme))
    for index, point in (placed or {}).items():
        state = LandmarkState.ABSENT if np.isnan(point).any() else LandmarkState.PLACED
        landmarks = landmark_operations.set_landmark_state(landmarks, index, state, point)
    examples = [] if example is None else [np.vstack([example, CONTEXT]) * 1.3 + 20]
    return OutlineTracer(scheme, outline, landmarks, np.array(relative_spacing), examples, **extra)


@pytest.mark.parametrize("relative_spacing", [(1, 1), (1, 3)])
@pytest.mark.parametrize(
    ("degrees", "is_reversed"),
    [([0, 45, 135, 220, 270, 320], False), ([270, 220, 135, 45, 320], True)],
)
def test_trace_puts_anchors_on_their_clicks(degrees, is_reversed, relative_spacing):
    tracer = create_tracer(anchors=(0, 12, 18), relative_spacing=relative_spacing)
    assert tracer.anchor_names == ["rim_0", "rim_12", "rim_18"]
    result = tracer.trace_outline(make_circle([0, 90, 180, *degrees]) / relative_spacing)
    assert_allclose(result.points * relative_spacing, UNEVEN, atol=1)
    assert_allclose((result.points * relative_spacing)[[0, 12, 18]], UNEVEN[[0, 12, 18]], atol=1e-9)
    assert result.is_reversed == is_reversed


def test_trace_requires_every_anchor():
    with pytest.raises(ClmError, match="Click rim_18 first"):
        create_tracer(anchors=(0, 12, 18)).trace_outline(UNEVEN[[0, 12]])


def test_trace_skips_placed_and_absent_points():
    tracer = create_tracer(anchors=(0, 12, 18), placed={12: UNEVEN[12], 5: (np.nan, np.nan)})
    assert tracer.anchor_names == ["rim_0", "rim_18"]
    result = tracer.trace_outline(make_circle([0, 180, 45, 135, 220, 270, 320]))
    assert set(range(POINT_COUNT)) - set(result.indices) == {5, 12}
    assert_allclose(result.points, UNEVEN[result.indices], atol=1)


def test_trace_replaces_fully_placed_outline():
    result = create_tracer(placed=dict(enumerate(EVEN / 2))).trace_outline(EVEN[::3])
    assert_allclose(result.points, EVEN, atol=0.5)


@pytest.mark.parametrize("source", ["example", "proposal"])
@pytest.mark.parametrize(("start", "step"), [(0, 3), (0, -3), (9, 3), (9, -3)])
def test_trace_corrects_direction_and_start_of_closed_outline(start, step, source):
    reference = EVEN if source == "example" else np.vstack([EVEN + 30, CONTEXT])
    clicks = EVEN[(start + step * np.arange(8)) % POINT_COUNT]
    result = create_tracer(**{source: reference}).trace_outline(clicks)
    assert_allclose(result.points, EVEN, atol=0.5)
    assert (result.is_reversed, result.is_shifted) == (step < 0, start != 0)


@pytest.mark.parametrize("step", [1, -1])
def test_trace_corrects_direction_of_open_outline(step):
    result = create_tracer(closed=False, example=LINE).trace_outline(LINE[[0, 7, -1]][::step])
    assert_allclose(result.points, LINE, atol=0.1)
    assert result.is_reversed == (step < 0)


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("transform", [MIRROR, -1], ids=["mirrored", "rotated"])
def test_trace_takes_orientation_from_other_points(transform, step):
    placed = dict(enumerate(CONTEXT * transform, POINT_COUNT))
    tracer = create_tracer(closed=False, example=LINE, placed=placed)
    result = tracer.trace_outline(LINE[[0, -1]][::step] * transform)
    assert_allclose(result.points, LINE * transform, atol=0.1)


def test_trace_keeps_order_on_unmarked_mirror_image():
    hook = UNEVEN * (1, 0.5) + UNEVEN[:, :1] * (0, 0.6)
    result = create_tracer(anchors=(0, 12, 18), example=hook).trace_outline(
        hook[[0, 12, 18, 6, 15, 20, 22]] * MIRROR
    )
    assert_allclose(result.points[[0, 12, 18]], hook[[0, 12, 18]] * MIRROR, atol=1e-9)


def test_trace_takes_direction_from_point_counts_on_first_image():
    result = create_tracer(anchors=(0, 6)).trace_outline(EVEN[[0, 6, 21, 18, 15, 12, 9, 3]])
    assert_allclose(result.points, EVEN, atol=0.5)


def test_trace_takes_direction_from_partner_on_first_image():
    partners = tuple(f"other_{index}" for index in range(POINT_COUNT))
    outline = Outline(name="rim", landmarks=NAMES, closed=True)
    scheme = Scheme(
        landmarks=NAMES + partners, outlines=[outline], pairs=zip(NAMES, partners, strict=True)
    )
    landmarks = Landmarks.at(np.vstack([EVEN * np.nan, EVEN * MIRROR + (0, 300)]))
    result = OutlineTracer(scheme, outline, landmarks, np.ones(2)).trace_outline(
        EVEN[-3 * np.arange(8)]
    )
    assert_allclose(result.points, EVEN, atol=0.5)


@pytest.mark.parametrize("direction", [1, -1])
def test_fill_corrects_direction(direction):
    placed = {index: EVEN[direction * index] for index in range(0, POINT_COUNT, 3)}
    result = create_tracer(placed=placed, example=EVEN).fill_outline()
    assert_allclose(result.points, EVEN[result.indices], atol=0.5)
    assert len(result.indices) == (16 if direction == 1 else POINT_COUNT)


def test_fill_does_not_interpolate_anchor():
    tracer = create_tracer(anchors=(0, 7), placed={index: EVEN[index] for index in (0, 8, 16)})
    with pytest.raises(MissingAnchorError, match="rim_7"):
        tracer.fill_outline()


def test_tracer_infers_anchors_of_chest_scheme_without_stored_anchors():
    scheme = read_scheme("chest")
    scheme = scheme.replace(outlines=[outline.replace(anchors=None) for outline in scheme.outlines])
    tracer = OutlineTracer(scheme, scheme.outlines[1], Landmarks.create_empty(166), np.ones(2))
    assert tracer.anchor_names == ["left_lung_1", "left_lung_22", "left_lung_28"]

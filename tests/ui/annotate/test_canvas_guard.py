import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from qtpy.QtWidgets import QApplication

from napari_clm.ui.layers.managed_layer import ROLE_METADATA_KEY

NOISE = np.random.default_rng(0).integers(1, 255, (120, 150), dtype=np.uint8)


@pytest.fixture
def viewer(workbench):
    viewer = workbench.viewer
    yield viewer
    for layer in list(viewer.layers):
        if ROLE_METADATA_KEY not in layer.metadata or layer.name == "duplicate":
            viewer.layers.remove(layer)
    workbench.canvas.guard.restore_canvas()
    QApplication.processEvents()


def make_attribute_setter(layer_name, attribute, value):
    return lambda viewer: setattr(viewer.layers[layer_name], attribute, value)


def add_duplicate(viewer):
    viewer.add_points(name="duplicate", metadata=dict(viewer.layers["Landmarks"].metadata))


def make_layer_adder(method, data, **options):
    def add_layer(viewer):
        getattr(viewer, method)(data, name="other", **options)
        viewer.layers.selection.active = viewer.layers["Landmarks"]

    return add_layer


def roll_volume_axes(viewer):
    make_layer_adder("add_image", np.zeros((3, 4, 5)), visible=False)(viewer)
    viewer.dims.roll()


CANVAS_CHANGES = {
    "duplicate": (add_duplicate, "“duplicate” is selected"),
    "image": (make_layer_adder("add_image", NOISE), "“other” covers"),
    "additive": (make_layer_adder("add_image", NOISE, blending="additive"), "“other” covers"),
    "dense labels": (make_layer_adder("add_labels", NOISE.astype(np.int32)), "“other” covers"),
    "hidden": (make_attribute_setter("Image", "visible", False), "“Image” is hidden"),
    "hidden points": (
        make_attribute_setter("Landmarks", "visible", False),
        "“Landmarks” is hidden",
    ),
    "transparent": (make_attribute_setter("Image", "opacity", 0.1), "transparent"),
    "translated": (make_attribute_setter("Image", "translate", (9, 0)), "moved"),
    "rotated": (make_attribute_setter("Image", "rotate", 90), "rotated"),
    "scaled points": (make_attribute_setter("Landmarks", "scale", (2, 2)), "scaled"),
    "replaced": (make_attribute_setter("Image", "data", NOISE), "other data"),
    "deleted": (lambda viewer: viewer.layers.clear(), "deleted"),
    "reordered": (
        lambda viewer: viewer.layers.move(viewer.layers.index("Image"), len(viewer.layers)),
        "below the image",
    ),
    "grid": (lambda viewer: setattr(viewer.canvas.grid, "enabled", True), "grid"),
    "3-D": (lambda viewer: setattr(viewer.dims, "ndisplay", 3), "3-D"),
    "transposed": (lambda viewer: viewer.dims.transpose(), "transposed"),
    "rolled": (roll_volume_axes, "rolled"),
    "flipped": (
        lambda viewer: setattr(viewer.scene.camera, "orientation2d", ("down", "left")),
        "flipped",
    ),
}


@pytest.mark.parametrize("change_name", CANVAS_CHANGES)
def test_canvas_guard_blocks_edits_until_resumed(session, viewer, driver, tab, dock, change_name):
    change_canvas, expected_reason = CANVAS_CHANGES[change_name]
    driver.click_point((20, 30))
    saved_labels, image_id = session.editor.labels, session.navigator.current.id
    change_canvas(viewer)
    layers_before = list(viewer.layers)
    driver.click_point((60, 70))
    driver.press_keys("X", "Return")
    tab.primary_button.click()
    assert (session.editor.labels, session.navigator.current.id) == (saved_labels, image_id)
    assert dock.banner.isVisible()
    assert expected_reason in dock.banner.message.text()

    dock.banner.resume_button.click()
    assert not dock.banner.isVisible()
    assert all(layer in viewer.layers for layer in layers_before)
    assert_array_equal(viewer.layers["Image"].data, session.navigator.image.pixels)
    QApplication.processEvents()
    driver.click_point((60, 70))
    driver.press_keys("X")
    assert_allclose(session.editor.points[:2], [(20, 30), (60, 70)], atol=0.3)
    assert session.editor.labels.landmarks.states[2] != saved_labels.landmarks.states[2]


def test_canvas_guard_leaves_keys_to_a_foreign_layer(session, viewer, driver):
    driver.click_point((20, 30))
    session.editor.select_landmark(0)
    saved_labels = session.editor.labels
    layer = viewer.add_points([(5, 5), (9, 9)])
    layer.selected_data = {0}
    QApplication.processEvents()
    driver.press_keys("Del", "Return")
    assert layer.data.tolist() == [[9, 9]]
    assert session.editor.labels == saved_labels


def test_canvas_guard_allows_a_faint_heat_map_and_a_small_mask(session, viewer, driver):
    make_layer_adder("add_image", NOISE, opacity=0.3)(viewer)
    make_layer_adder("add_labels", np.pad(np.ones((20, 50), np.uint8), 50))(viewer)
    driver.click_point((20, 30))
    assert_allclose(session.editor.points[0], (20, 30), atol=0.3)


def test_canvas_guard_detects_the_layer_of_an_earlier_image(
    session, viewer, workbench, image_directory
):
    Image.fromarray(np.full((30, 40, 3), (200, 50, 0), np.uint8)).save(image_directory / "002.png")
    session.navigator.show_image(session.navigator.images[2].id)
    session.navigator.show_image(session.navigator.images[0].id)
    viewer.layers.move(viewer.layers.index("Colour image"), len(viewer.layers))
    viewer.layers["Colour image"].visible = True
    assert "“Colour image” covers" in workbench.canvas.blocked_reason


def test_open_project_selects_landmarks_over_existing_image(viewer, workbench, image_directory):
    viewer.layers.clear()
    QApplication.processEvents()
    viewer.add_image(NOISE)
    workbench.open_project(image_directory)
    workbench.jobs.wait_until_idle()
    assert workbench.canvas.blocked_reason is None


def test_shortcuts_do_not_edit_unreadable_image(labeled_workbench, driver, dock, image_directory):
    (image_directory / "000.png").write_text("truncated")
    labeled_workbench.open_project(image_directory)
    labeled_workbench.jobs.wait_until_idle()
    session = labeled_workbench.session
    session.navigator.show_image(session.navigator.images[0].id)
    session.editor.select_landmark(0)
    driver.press_keys("Del", "X", "Left")
    assert session.editor.labels.landmarks.has_position.all()
    assert "cannot be changed" in dock.message_bar.message.text()

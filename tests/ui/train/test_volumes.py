import numpy as np
import pytest

from napari_clm.analysis.patch_preview import PatchPreview
from napari_clm.core.errors import ClmError
from napari_clm.methods.registry import get_method
from napari_clm.ui.tabs import Tab
from tests.synthetic_volumes import write_volume_dataset


def test_train_tab_resizes_picks_and_previews_in_a_volume(dock, workbench, tmp_path, monkeypatch):
    monkeypatch.setattr("napari_clm.ui.workbench.precompile_kernels", lambda *_, **__: None)
    monkeypatch.setattr(
        "napari_clm.project.session.models.ModelManager.retrain_automatic_model", lambda _: None
    )
    monkeypatch.setattr(PatchPreview, "compute_response", lambda *_: None)
    write_volume_dataset(tmp_path, [0, 1])
    workbench.open_project(tmp_path, "volumes")
    workbench.jobs.wait_until_idle()
    tab, session = dock.open_tab(Tab.TRAIN), workbench.session
    workbench.jobs.wait_until_idle()
    assert [name for name, button in tab.buttons.items() if button.isEnabled()] == ["mr-clm"]
    assert "2-D images only" in tab.buttons["clm"].disabled_reason
    with pytest.raises(ClmError, match="only in 2-D"):
        tab.settings_model.apply_settings(
            get_method("sos"), get_method("sos").get_settings_class()()
        )

    page, tool, volume_layer = tab.patches, workbench.canvas.tool, workbench.canvas.volume_layer
    name, point = session.scheme.landmarks[2], session.editor.points[2]
    page.tree.select_landmark(name)
    np.testing.assert_allclose(volume_layer.view.crosshair, point)
    [patch] = tool.scene.focused_patches
    half_edge = patch.axes[:, 0] * patch.shape[0] / 2
    assert tool.on_press(point + half_edge)
    tool.on_drag(point + 1.5 * half_edge)
    tool.on_release(point + 1.5 * half_edge)
    tab.settings_model.commit_pending()
    workbench.jobs.wait_until_idle()
    volume_layer.repaint()
    assert session.models.get_settings("mr-clm").patch_sizes == {name: 1.5}
    assert page.preview.patch_preview.samples.shape == (1, *patch.shape)

    page.subset.pick_button.click()
    tool.on_press(point)
    tool.on_release(point)
    assert set(session.scheme.landmarks) - set(tab.settings_model.settings.landmarks) == {name}

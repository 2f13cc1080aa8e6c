import pandas as pd
import pytest
from PIL import Image
from qtpy.QtCore import QPointF, Qt
from qtpy.QtWidgets import QFileDialog

from napari_clm.analysis.figures import COLORS
from napari_clm.core.errors import FileError
from napari_clm.ui.tabs import Tab
from napari_clm.ui.widgets.plots import Plot, get_series_color


@pytest.fixture
def plot(workbench, qtbot, tmp_path):
    plot = Plot(workbench.messages, tmp_path, "size", "error")
    qtbot.addWidget(plot)
    plot.resize(300, 150)
    with qtbot.waitExposed(plot):
        plot.show()
    return plot


@pytest.mark.parametrize(
    "draw", [lambda p: p.add_scatter([0, 1, 2], [3, 1, 2]), lambda p: p.add_bars([3, 4, 2])]
)
def test_plot_emits_the_index_of_a_clicked_point_or_bar(plot, qtbot, draw):
    draw(plot)
    plot.grab()  # Painting sets the axis ranges.
    position = plot.mapFromScene(plot.getViewBox().mapViewToScene(QPointF(1, 1)))
    with qtbot.waitSignal(plot.picked) as blocker:
        qtbot.mouseClick(plot.viewport(), Qt.MouseButton.LeftButton, pos=position)
    assert blocker.args == [1]


@pytest.mark.parametrize(
    ("count", "first", "numbers"),
    [(3, 1, [1, 2, 3]), (20, 1, range(2, 21, 2)), (181, 0, range(0, 181, 20)), (0, 0, [])],
)
def test_set_index_axis_puts_ticks_at_round_numbers(plot, monkeypatch, count, first, numbers):
    ticks = []
    monkeypatch.setattr(plot.getAxis("bottom"), "setTicks", ticks.extend)
    plot.set_index_axis(count, first)
    assert ticks == [[(number - first, str(number)) for number in numbers]]


def test_plot_legend_is_above_the_axes(workbench, qtbot, tmp_path):
    plot = Plot(workbench.messages, tmp_path, "size", "error", legend=True)
    qtbot.addWidget(plot)
    plot.resize(300, 150)
    plot.show()
    for number in range(7):
        plot.add_line([0, 1], [number, 1], name=f"<b>model</b> {number}")
    plot.grab()
    legend_rect, axes_rect = plot.legend.sceneBoundingRect(), plot.getViewBox().sceneBoundingRect()
    assert "<b>model</b> 6" in plot.legend.toPlainText().replace("\xa0", " ")
    assert legend_rect.bottom() <= axes_rect.top()
    assert legend_rect.right() <= plot.width()
    plot.clear()
    assert (plot.legend.toPlainText(), plot.height()) == ("", 150)


def test_save_plot_writes_png_svg_and_csv(plot, tmp_path):
    plot.add_line([9], [9])
    plot.clear()
    plot.add_line([1, 2], [0.5, 0.25], name="all")
    for suffix in ("png", "svg", "csv"):
        plot.save_plot(tmp_path / f"plot.{suffix}")
    assert len(Image.open(tmp_path / "plot.png").getcolors(1 << 20)) > 2
    assert "error" in (tmp_path / "plot.svg").read_text()
    assert pd.read_csv(tmp_path / "plot.csv")["error"].tolist() == [0.5, 0.25]
    with pytest.raises(FileError, match="svg"):
        plot.save_plot(tmp_path / "plot.doc")


def test_prompt_save_defaults_to_the_output_directory(
    dock, labeled_workbench, image_directory, monkeypatch
):
    monkeypatch.setattr(
        QFileDialog, "getSaveFileName", lambda *arguments: (arguments[2], "Numbers (*.csv)")
    )
    plot = dock.open_tab(Tab.TRAIN).models.plot
    plot.add_line([1], [2])
    plot.prompt_save()
    assert (image_directory.parent / "plot.csv").exists()


def test_set_min_y_span_widens_a_narrow_range(plot):
    plot.add_line([0, 1, 2], [float("nan"), 0.94, 0.93])
    plot.set_min_y_span(0.2)
    plot.grab()
    low, high = plot.getViewBox().viewRange()[1]
    assert low < 0.9 and high > 0.97


def test_get_series_color_matches_the_report_palette():
    assert COLORS[1:5] == tuple(get_series_color(index) for index in range(1, 5))

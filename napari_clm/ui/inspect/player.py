"""Playback controls for a sequence of steps."""

from qtpy.QtCore import QSignalBlocker, Qt, QTimer, Signal
from qtpy.QtWidgets import QPushButton, QSlider, QWidget

from napari_clm.ui.widgets.controls import create_row


class Player(QWidget):
    """A step slider with a Play button. `stepped` carries the step index."""

    stepped = Signal(int)

    def __init__(self) -> None:
        super().__init__()
        self.button = QPushButton("Play")
        self.button.setCheckable(True)
        self.button.setFixedWidth(60)
        self.slider = QSlider(Qt.Orientation.Horizontal)
        self.slider.setPageStep(1)
        self.setLayout(create_row(self.button, self.slider))
        self._timer = QTimer(self)
        self._timer.timeout.connect(self._advance_step)
        self.button.toggled.connect(self._on_toggle)
        self.slider.valueChanged.connect(self.stepped)
        self.slider.sliderPressed.connect(self.pause)
        self.reset_steps(0)

    @property
    def step(self) -> int:
        return int(self.slider.value())

    def reset_steps(self, step_count: int, step: int = 0, interval_ms: int = 100) -> None:
        """Pause, set the step count and interval, and go to `step` without emitting `stepped`."""
        self.pause()
        self._timer.setInterval(interval_ms)
        with QSignalBlocker(self.slider):
            self.slider.setRange(0, max(step_count - 1, 0))
        self.set_step(step)
        self.setEnabled(step_count > 1)

    def set_step(self, step: int) -> None:
        """Move the slider to `step` without emitting `stepped`."""
        with QSignalBlocker(self.slider):
            self.slider.setValue(step)

    def play(self) -> None:
        """Start playback, from the first step if the last is shown."""
        self.button.setChecked(True)

    def pause(self) -> None:
        """Stop playback at the current step."""
        self.button.setChecked(False)

    def _on_toggle(self, playing: bool) -> None:
        self.button.setText("Pause" if playing else "Play")
        if not playing:
            self._timer.stop()
            return
        if self.step == self.slider.maximum():
            self.slider.setValue(0)
        self._timer.start()

    def _advance_step(self) -> None:
        self.slider.setValue(self.step + 1)
        if self.step == self.slider.maximum():
            self.pause()

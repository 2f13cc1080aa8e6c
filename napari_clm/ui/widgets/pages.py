"""The pages within a tab, which refresh only while they are active."""

from psygnal import SignalInstance
from qtpy.QtWidgets import QCheckBox, QStackedWidget, QTabBar, QVBoxLayout, QWidget

from napari_clm.project.session import Session
from napari_clm.ui.messages import Messages
from napari_clm.ui.tabs import ActiveTab, Tab
from napari_clm.ui.widgets.controls import create_notice, wrap_scroll_area


def create_checkbox(text: str, tooltip: str, checked: bool = False) -> QCheckBox:
    """Create a checkbox with a tooltip and an initial state."""
    box = QCheckBox(text)
    box.setToolTip(tooltip)
    box.setChecked(checked)
    return box


class Page(QWidget):
    """Base class of a page. Subclasses override the availability, refresh and overlay methods.

    Each of `signals` invalidates the page: `refresh_view` is called immediately if the page is
    active, and otherwise when it is next activated.
    """

    title = ""

    def __init__(self, session: Session, messages: Messages, *signals: SignalInstance) -> None:
        super().__init__()
        self.session = session
        self.messages = messages
        self.active = False
        self._is_stale = True
        for signal in signals:
            signal.connect(self.invalidate)

    def get_unavailable_reason(self) -> str | None:
        """Return an instruction for the user if the page has nothing to show, else None."""
        return None

    def refresh_view(self) -> None:
        """Update the widgets and overlays from the session."""

    def draw_overlays(self) -> None:
        """Show this page's overlays on the canvas."""

    def hide_overlays(self) -> None:
        """Hide this page's overlays."""

    def set_active(self, active: bool) -> None:
        """Activate the page, refreshing it if it is stale, or deactivate it."""
        if active == self.active:
            return
        self.active = active
        if not active:
            self.hide_overlays()
        elif self._is_stale:
            self.invalidate()
        else:
            self.draw_overlays()

    def invalidate(self) -> None:
        """Refresh the page if it is active and available; otherwise mark it as stale."""
        self._is_stale = not self.active or bool(self.get_unavailable_reason())
        if not self._is_stale:
            with self.messages.catch_errors():
                self.refresh_view()


class PageStack(QWidget):
    """A tab bar above the selected page, or above the reason why that page is unavailable."""

    def __init__(self, session: Session, active_tab: ActiveTab, tab: Tab, *pages: Page) -> None:
        super().__init__()
        self._active_tab, self._tab, self._pages = active_tab, tab, pages
        self.bar = QTabBar()
        self.bar.setDrawBase(False)
        self.notice = create_notice()
        self._stack = QStackedWidget()
        for page in pages:
            self.bar.addTab(page.title)
            self._stack.addWidget(wrap_scroll_area(page))
        self._stack.addWidget(self.notice)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self.bar)
        layout.addWidget(self._stack)
        self.bar.currentChanged.connect(self._sync_pages)
        for signal in (
            active_tab.changed,
            session.events.model_changed,
            session.events.images_changed,
            session.events.image_changed,
        ):
            signal.connect(self._sync_pages)
        session.events.closing.connect(self._deactivate_pages)
        self._sync_pages()

    def open_page(self, page: Page) -> None:
        """Select `page` in the tab bar."""
        self.bar.setCurrentIndex(self._pages.index(page))

    def hide_page(self, page: Page) -> None:
        """Remove `page` from the tab bar, because it does not apply to the project."""
        self.bar.setTabVisible(self._pages.index(page), False)

    def _deactivate_pages(self) -> None:
        for page in self._pages:
            page.set_active(False)

    def _sync_pages(self) -> None:
        index = self.bar.currentIndex()
        selected_page = self._pages[index]
        unavailable_reason = selected_page.get_unavailable_reason()
        self.notice.setText(unavailable_reason or "")
        self._stack.setCurrentIndex(len(self._pages) if unavailable_reason else index)
        active_page = (
            selected_page
            if not unavailable_reason and self._active_tab.current == self._tab
            else None
        )
        for page in sorted(self._pages, key=lambda page: page is active_page):  # Deactivate first.
            page.set_active(page is active_page)

from napari_clm.project.session.events import SessionEvents


def test_defer_changes_emits_each_signal_once_in_declaration_order():
    events, names = SessionEvents(), []
    events.connect(lambda emission: names.append(emission.signal.name))
    with events.defer_changes():
        events.emit_changes(events.model_changed, events.labels_changed)
        events.emit_changes(events.labels_changed, events.scheme_changed)
        assert names == []
    assert names == ["scheme_changed", "labels_changed", "model_changed"]

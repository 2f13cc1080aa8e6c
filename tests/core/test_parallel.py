import threading

import pytest

from napari_clm.core.errors import CancelledError
from napari_clm.core.parallel import map_parallel


def test_map_parallel_preserves_order_when_nested():
    rows = map_parallel(lambda row: map_parallel(lambda column: (row, column), range(3)), range(9))
    assert rows == [[(row, column) for column in range(3)] for row in range(9)]


def test_map_parallel_skips_pending_items_when_cancelled():
    results = []

    def cancel_task(fraction, message):
        if fraction > 0:
            raise CancelledError

    with pytest.raises(CancelledError):
        map_parallel(
            lambda item: results.append(threading.Event().wait(0.01)), range(5000), cancel_task
        )
    assert len(results) < 5000

"""Run functions that release the GIL on all CPU cores."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

from napari_clm.core.progress import Progress, ignore_progress

_thread_state = threading.local()
_blas_lock = threading.Lock()
_blas_limit = ExitStack()
_blas_reference_count = 0


def get_core_count() -> int:
    """Return the number of CPU cores that this process may use."""
    return os.process_cpu_count() or 1


@cache
def _get_threadpool_controller() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  # SciPy's BLAS is detected only once it is loaded.

    return ThreadpoolController()


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread within the context.

    The matrices are small, and idle BLAS threads spin on the cores that the workers need. The limit
    is process-wide, so the first caller sets it and the last removes it.
    """
    global _blas_reference_count
    with _blas_lock:
        if _blas_reference_count == 0:
            _blas_limit.enter_context(_get_threadpool_controller().limit(limits=1, user_api="blas"))
        _blas_reference_count += 1
    try:
        yield
    finally:
        with _blas_lock:
            _blas_reference_count -= 1
            if _blas_reference_count == 0:
                _blas_limit.close()


def map_parallel[Item, Result](
    function: Callable[[Item], Result],
    items: Iterable[Item],
    progress: Progress = ignore_progress,
    message: str = "",
) -> list[Result]:
    """Apply `function` to `items` in a thread pool, and return the results in order.

    `progress` is called with `message` after each result; if it raises, pending items are
    cancelled. A nested call runs serially on its caller's thread.
    """
    items = list(items)
    results: list[Result] = []
    progress(0.0, message)
    with limit_blas_threads(), ExitStack() as stack:
        pending: Iterator[Result] = map(function, items)
        if not hasattr(_thread_state, "is_worker"):
            pool = ThreadPoolExecutor(get_core_count(), initializer=_mark_worker_thread)
            stack.callback(pool.shutdown, cancel_futures=True)
            pending = pool.map(function, items)
        for result in pending:
            results.append(result)
            progress(len(results) / len(items), message)
    return results


def _mark_worker_thread() -> None:
    _thread_state.is_worker = True

"""Worker pools for batch prediction: local threads, or a Dask cluster."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, cast

from napari_clm.core.errors import ClmError
from napari_clm.core.parallel import get_core_count, limit_blas_threads
from napari_clm.io.model_file import deserialize_model, serialize_model
from napari_clm.methods.model import Model

PENDING_TASKS_PER_THREAD = 4  # Enough that one slow image leaves no thread idle.
MIN_CLUSTER_THREADS = 16  # Workers may still be joining.
CONNECT_TIMEOUT_SECONDS = 10
POLL_INTERVAL_SECONDS = 0.2


@dataclass(frozen=True)
class WorkerPool:
    """Runs functions of a model and a task on worker threads.

    Attributes
    ----------
    submit
        Has the signature of `Executor.submit`.
    model
        The model or, on a cluster, a future that resolves to it.
    """

    submit: Callable[..., Future[Any]]
    model: Any
    thread_count: int

    def iter_results[Task, Result](
        self,
        function: Callable[[Model, Task], Result],
        tasks: Iterable[Task],
        on_wait: Callable[[], None] = lambda: None,
    ) -> Iterator[tuple[Task, Future[Result]]]:
        """Yield each task with its finished future, in order, with a bounded number in flight.

        `on_wait` is called every `POLL_INTERVAL_SECONDS` while waiting, and may raise to abort.
        """
        pending: deque[tuple[Task, Future[Result]]] = deque()

        def wait_for_oldest() -> tuple[Task, Future[Result]]:
            while True:
                try:
                    pending[0][1].exception(POLL_INTERVAL_SECONDS)
                    return pending.popleft()
                except TimeoutError:
                    on_wait()

        for task in tasks:
            pending.append((task, self.submit(function, self.model, task)))
            if len(pending) >= PENDING_TASKS_PER_THREAD * self.thread_count:
                yield wait_for_oldest()
        while pending:
            yield wait_for_oldest()


@contextmanager
def open_worker_pool(model: Model, scheduler: str | None = None) -> Iterator[WorkerPool]:
    """Open a pool on the Dask `scheduler`, or by default on local threads.

    Threads suffice because decoding and searching release the GIL.
    """
    with ExitStack() as stack:
        if scheduler is None:
            stack.enter_context(limit_blas_threads())
            executor = ThreadPoolExecutor(get_core_count())
            stack.callback(executor.shutdown, cancel_futures=True)
            yield WorkerPool(executor.submit, model, get_core_count())
        else:
            yield stack.enter_context(_open_cluster_pool(model, scheduler))


@contextmanager
def _open_cluster_pool(model: Model, address: str) -> Iterator[WorkerPool]:
    try:
        from distributed.client import Client, ClosedClientError
        from distributed.comm import CommClosedError
    except ImportError as error:
        raise ClmError("A cluster needs Dask: pip install 'napari-clm[cluster]'") from error
    try:
        client = Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ClmError(f"{address}: no Dask scheduler could be reached there.") from error
    loop = cast(Any, client.loop).asyncio_loop

    async def fetch_result(task: Any) -> Any:
        try:
            return await client.gather(task, asynchronous=True)
        except (CancelledError, CommClosedError) as error:
            raise asyncio.CancelledError from error  # A cluster failure, not an image failure.

    def submit_task(function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        # A future from `client.get_executor` never completes if fetching its result fails.
        task = client.submit(function, *arguments, pure=False)
        return asyncio.run_coroutine_threadsafe(fetch_result(task), loop)

    with client:
        # A task, not scattered data: the scheduler can recompute it if its worker dies.
        model_future = client.submit(deserialize_model, serialize_model(model), pure=False)
        if not (connected_thread_count := sum(client.nthreads().values())):
            logging.getLogger("napari_clm").warning(f"{address}: waiting for a worker to join.")
        thread_count = max(connected_thread_count, MIN_CLUSTER_THREADS)
        try:
            yield WorkerPool(submit_task, model_future, thread_count)
        except (CancelledError, ClosedClientError) as error:
            raise ClmError(f"{address}: the cluster is gone. Run again to go on.") from error

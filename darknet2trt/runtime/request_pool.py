"""A pool of inference requests, which pipelines a stream by running several at once."""

import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from darknet2trt.errors import Error, InputError
from darknet2trt.model.results import Result
from darknet2trt.runtime.backend import Backend, InferRequest, Thresholds

_SLOW_SOURCE_RATIO = 8
"""A source, such as a camera, is slow if a batch takes this many times longer to read than run."""


class InferRequestPool:
    """Creates requests on demand, and reuses idle ones. Thread-safe."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self._idle_requests: dict[int, deque[InferRequest]] = {
            batch_size: deque() for batch_size in (backend.min_batch_size, backend.opt_batch_size)
        }
        self._lock = threading.RLock()  # reentrant: garbage collection may close a stream
        self._reference_count = 0
        self._is_closed = False

    def close(self) -> None:
        """Free the requests and the backend, once no call or stream holds a reference."""
        with self._lock:
            self._is_closed = True
            if not self._reference_count and self._idle_requests:
                self._idle_requests.clear()
                self.backend.close()

    @contextmanager
    def hold_reference(self) -> Iterator[None]:
        """Defer `close` until this block exits. Raises InputError if the pool is closed."""
        with self._lock:
            self.require_open()
            self._reference_count += 1
        try:
            yield
        finally:
            with self._lock:
                self._reference_count -= 1
                if self._is_closed:
                    self.close()

    def require_open(self) -> None:
        """Raise InputError if the pool is closed."""
        if self._is_closed:
            raise InputError("this Detector is closed", "use it inside its `with` block")

    def _acquire_request(self, batch_size: int) -> InferRequest:
        try:
            return self._idle_requests[batch_size].pop()
        except IndexError:
            return self.backend.create_request(batch_size)

    def _complete_request(self, request: InferRequest) -> list[Result]:
        results = request.wait_for_results()  # a request that raises is not reused
        self._idle_requests[request.batch_size].append(request)
        return results

    def detect(self, image: Any, thresholds: Thresholds) -> Result:
        """Return the result for one image, and block until it is ready."""
        frame = self.backend.create_view(image)
        request = self._acquire_request(self.backend.min_batch_size)
        request.add_frame(frame, thresholds, copy_input=False)
        request.start_async()
        return self._complete_request(request)[0]

    def stream(
        self, images: Iterable[Any], thresholds: Thresholds, *, copy_input: bool = True
    ) -> Generator[Result, None, None]:
        """Yield one result per image, in order.

        With `copy_input`, each image is copied before the next is read. If `images` raises, the
        results of the preceding images are yielded first.
        """
        in_flight_requests: deque[InferRequest] = deque()
        source_errors: list[Exception] = []
        run_seconds, read_start_time = 0.0, time.perf_counter()
        requests = self._iter_filled_requests(images, thresholds, copy_input, source_errors.append)
        try:
            for request in requests:
                run_start_time = time.perf_counter()
                request.start_async()
                in_flight_requests.append(request)
                if run_start_time - read_start_time > _SLOW_SOURCE_RATIO * run_seconds:
                    # Pipelining would gain little, and delay these results until the next frame.
                    results = list(self._drain_requests(in_flight_requests))
                    run_seconds = time.perf_counter() - run_start_time
                    yield from results
                while in_flight_requests and (
                    len(in_flight_requests) >= self.backend.max_in_flight
                    or in_flight_requests[0].is_done()
                ):
                    yield from self._complete_request(in_flight_requests.popleft())
                read_start_time = time.perf_counter()
            yield from self._drain_requests(in_flight_requests)
        finally:
            for request in in_flight_requests:
                with suppress(Error):
                    self._complete_request(request)
        if source_errors:
            raise source_errors.pop()

    def _drain_requests(self, in_flight_requests: deque[InferRequest]) -> Iterator[Result]:
        while in_flight_requests:
            yield from self._complete_request(in_flight_requests.popleft())

    def _iter_filled_requests(
        self,
        images: Iterable[Any],
        thresholds: Thresholds,
        copy_input: bool,
        on_error: Callable[[Exception], None],
    ) -> Iterator[InferRequest]:
        request = None
        try:
            for frame_count, image in enumerate(images, start=1):
                frame = self.backend.create_view(image)
                request = request or self._acquire_request(self.backend.opt_batch_size)
                request.add_frame(frame, thresholds, copy_input=copy_input)
                if frame_count % request.batch_size == 0:
                    yield request
                    request = None
        except Exception as error:
            on_error(error)
        if request:
            yield request

"""Reads live sources and files concurrently, so that no source blocks another."""

import threading
import time
from collections import Counter, deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field

from darknet2trt.media.events import DecodedFrame, Event
from darknet2trt.media.file_reader import DEFAULT_DECODE_OPTIONS, DecodeOptions, create_file_readers
from darknet2trt.media.prefetch import MAX_PREFETCH_BYTES
from darknet2trt.media.sources import Source, StreamTimeouts

_MIN_QUEUE_CAPACITY = 3
"""In frames. Later frames remain undecoded in the file or network buffer."""
_POLL_INTERVAL_SECONDS = 0.05
_JOIN_TIMEOUT_SECONDS = 0.5


@dataclass
class _SourceQueue:
    """The events of one reader thread."""

    max_frame_count: int
    max_bytes: int
    has_capacity: threading.Condition
    is_live: bool
    events: deque[Event | Exception] = field(default_factory=deque)
    frame_count: int = 0
    size_bytes: int = 0
    has_ended: bool = False

    @property
    def is_full(self) -> bool:
        return self.frame_count >= self.max_frame_count or self.size_bytes > self.max_bytes

    def append_event(self, event: Event | Exception) -> None:
        self.events.append(event)
        self._count_frame(event, 1)

    def pop_event(self) -> Event | Exception:
        self._count_frame(event := self.events.popleft(), -1)
        return event

    def _count_frame(self, event: Event | Exception, increment: int) -> None:
        if isinstance(event, DecodedFrame):
            self.frame_count += increment
            self.size_bytes += increment * event.image.nbytes


class SourceMultiplexer:
    """Merges the events of `sources`. Each live source has a thread, and files share a few.

    If `latest` is True, a live frame that is still queued when the next frame arrives is dropped,
    and counted in `dropped_frame_counts`. Waking a thread costs more than submitting a frame, so
    frames from files are handed over `batch_size` at a time.
    """

    def __init__(
        self,
        sources: Sequence[Source],
        timeouts: StreamTimeouts,
        *,
        latest: bool,
        options: DecodeOptions = DEFAULT_DECODE_OPTIONS,
        batch_size: int = 1,
    ) -> None:
        self.dropped_frame_counts: Counter[Source] = Counter()
        self._latest = latest
        self._batch_size = batch_size
        self._lock = threading.Lock()
        self._has_events = threading.Condition(self._lock)
        self._closed = threading.Event()
        self._queues: deque[_SourceQueue] = deque()
        self._live_threads = []
        for source in sources:
            if source.is_live:
                # PyAV is slow to import.
                from darknet2trt.media.video.capture import read_live_stream

                events = read_live_stream(
                    source, timeouts, self._closed, options.capture, allows_yuv=options.allows_yuv
                )
                queue = self._add_queue(_MIN_QUEUE_CAPACITY, MAX_PREFETCH_BYTES, is_live=True)
                self._live_threads.append(self._start_reader(queue, options.stage_events(events)))
        readers = create_file_readers([source for source in sources if not source.is_live], options)
        max_frame_count = max(_MIN_QUEUE_CAPACITY, 2 * batch_size // len(readers))
        max_bytes = MAX_PREFETCH_BYTES // len(readers)
        self._file_threads = [
            self._start_reader(self._add_queue(max_frame_count, max_bytes, is_live=False), events)
            for events in readers
        ]

    def iter_ready_events(self, stop_event: threading.Event) -> Iterator[Iterator[Event]]:
        """Yield groups of events until all sources have ended or `stop_event` is set.

        A group ends when the next event would require waiting for a live source, so that the caller
        can run a partial batch without delay.
        """
        while self._wait_for_event(stop_event):
            yield self._iter_event_group(stop_event)

    def close(self) -> None:
        """Stop the reader threads, and end `iter_ready_events`."""
        with self._lock:
            self._closed.set()
            self._has_events.notify()
            for queue in self._queues:
                queue.has_capacity.notify()
        for thread in self._file_threads:
            thread.join()
        # A read from an unresponsive server cannot be interrupted, so that thread is abandoned.
        deadline = time.monotonic() + _JOIN_TIMEOUT_SECONDS
        for thread in self._live_threads:
            thread.join(max(0, deadline - time.monotonic()))

    def _iter_event_group(self, stop_event: threading.Event) -> Iterator[Event]:
        while not (stop_event.is_set() or self._closed.is_set()):
            events = self._pop_events()
            for event in events:
                if isinstance(event, Exception):
                    raise event
                yield event
            if not events and (
                any(thread.is_alive() for thread in self._live_threads)
                or not self._wait_for_event(stop_event)
            ):
                return

    def _wait_for_event(self, stop_event: threading.Event) -> bool:
        """Wait for a queued event. Return False if all sources ended or `stop_event` is set."""
        with self._lock:
            while not (stop_event.is_set() or self._closed.is_set()):
                if any(queue.events for queue in self._queues):
                    return True
                if all(queue.has_ended for queue in self._queues):
                    break
                self._has_events.wait(_POLL_INTERVAL_SECONDS)
        return False

    def _pop_events(self) -> list[Event | Exception]:
        """Return queued events in round-robin order, with up to `batch_size` frames."""
        events: list[Event | Exception] = []
        frame_count = empty_queue_count = 0
        with self._lock:
            while frame_count < self._batch_size and empty_queue_count < len(self._queues):
                self._queues.rotate(-1)
                if (queue := self._queues[-1]).events:
                    events.append(queue.pop_event())
                    frame_count += isinstance(events[-1], DecodedFrame)
                    empty_queue_count = 0
                else:
                    empty_queue_count += 1
            for queue in self._queues:
                queue.has_capacity.notify()
        return events

    def _add_queue(self, max_frame_count: int, max_bytes: int, *, is_live: bool) -> _SourceQueue:
        queue = _SourceQueue(max_frame_count, max_bytes, threading.Condition(self._lock), is_live)
        with self._lock:
            self._queues.append(queue)
        return queue

    def _start_reader(
        self, queue: _SourceQueue, events: Generator[Event, None, None]
    ) -> threading.Thread:
        thread = threading.Thread(target=self._fill_queue, args=(queue, events), daemon=True)
        thread.start()
        return thread

    def _fill_queue(self, queue: _SourceQueue, events: Generator[Event, None, None]) -> None:
        try:
            with closing(events):
                for event in events:
                    self._enqueue_event(queue, event)
                    if self._closed.is_set():
                        break
        except Exception as error:
            self._enqueue_event(queue, error)
        finally:
            with self._lock:
                queue.has_ended = True
                self._has_events.notify()

    def _enqueue_event(self, queue: _SourceQueue, event: Event | Exception) -> None:
        with self._lock:
            if self._latest and isinstance(event, DecodedFrame) and event.is_live:
                self.dropped_frame_counts[event.source] += len(queue.events)
                while queue.events:
                    queue.pop_event()
            queue.append_event(event)
            if not (queue.is_live or isinstance(event, DecodedFrame)):
                return
            frame_count = sum([any_queue.frame_count for any_queue in self._queues])
            if queue.is_live or queue.is_full or frame_count >= self._batch_size:
                self._has_events.notify()
            while isinstance(event, DecodedFrame) and queue.is_full and not self._closed.is_set():
                queue.has_capacity.wait()

"""Defers termination signals, such as Ctrl-C, until the end of a critical section."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

# Containers and service managers send SIGTERM, and a closing terminal sends SIGHUP.
_SIGNALS = [member for member in signal.Signals if member.name in ("SIGINT", "SIGTERM", "SIGHUP")]


@contextmanager
def defer_interrupts() -> Iterator[threading.Event]:
    """Defer SIGINT, SIGTERM and SIGHUP until the block exits, and yield an event set on a signal.

    A second signal takes effect immediately. Signals with a custom handler are not affected.
    """
    stop_event, received_signals = threading.Event(), []
    is_main_thread = threading.current_thread() is threading.main_thread()
    default_handlers = {
        signal_number: handler
        for signal_number in _SIGNALS
        if is_main_thread
        and (handler := signal.getsignal(signal_number))
        in (signal.SIG_DFL, signal.default_int_handler)
    }

    def restore_handlers() -> None:
        for signal_number, handler in default_handlers.items():
            signal.signal(signal_number, handler)

    def record_signal(signal_number: int, _: object) -> None:
        restore_handlers()
        received_signals.append(signal_number)
        stop_event.set()

    for signal_number in default_handlers:
        signal.signal(signal_number, record_signal)
    try:
        yield stop_event
    finally:
        restore_handlers()
        if received_signals:
            signal.raise_signal(received_signals[0])

"""What a long-running command does to its process: logging, signals and memory."""

import ctypes
import gc
import logging
import signal
import time
from collections.abc import Callable
from threading import Event

from monitor.core.text import printable

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # From glibc's malloc.h.
_KEPT_BYTES = 64 * 2**20


class _OneLineFormatter(logging.Formatter):
    converter = staticmethod(time.gmtime)

    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(super().formatMessage(record))


def log_to_standard_error() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_OneLineFormatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%SZ"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.getLogger("monitor").setLevel(logging.INFO)


def stop_on_signals() -> Event:
    """The first SIGTERM or Ctrl-C asks for a clean stop. A second one ends the process at once."""
    stop = Event()

    def ask_to_stop(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        stop.set()

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, ask_to_stop)
    return stop


def on_hangup(call: Callable[[], None]) -> None:
    signal.signal(signal.SIGHUP, lambda *_: call())


def tune_memory_for_batches() -> None:
    """For a loop that makes thousands of short-lived objects, and no cycles, in each pass.

    Frequent collections would only cost time. And unless told otherwise, glibc returns what a pass has freed
    to the kernel, so the next takes a fault on every page.
    """
    gc.freeze()
    gc.set_threshold(100_000)
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, _KEPT_BYTES // 2)
        mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)

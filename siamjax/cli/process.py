"""Standard error, warning filters and signal handlers of the `siamjax` process."""

import contextlib
import signal
import sys
import threading
import warnings
from collections.abc import Iterator


def log_message(message: str) -> None:
    """Writes `message` to standard error; standard output is reserved for results."""
    from tqdm import tqdm

    tqdm.write(f"siamjax: {message}", file=sys.stderr)  # Redraws any progress bar below it.


@contextlib.contextmanager
def log_warnings() -> Iterator[None]:
    """Logs each warning's message without its category and source line."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: log_message(str(message))
        # A full, read-only or corrupt cache only causes a recompilation.
        warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
        yield


@contextlib.contextmanager
def interrupt_on_termination() -> Iterator[None]:
    """Raises `KeyboardInterrupt` on SIGTERM and SIGHUP, so that output files are closed."""
    with contextlib.ExitStack() as stack:
        # Only the main thread may set a handler.
        if threading.current_thread() is threading.main_thread():
            for number in signal.Signals:  # Windows has no SIGHUP, and `nohup` ignores it.
                if (
                    number.name in ("SIGTERM", "SIGHUP")
                    and signal.getsignal(number) != signal.SIG_IGN
                ):
                    previous_handler = signal.signal(number, signal.default_int_handler)
                    stack.callback(signal.signal, number, previous_handler)
        yield

"""Runs a slow iterator, such as a video decoder, ahead of its consumer."""

import contextlib
import sys
import threading
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

_END: Any = object()
_CLOSE_TIMEOUT_SECONDS = 1.0


def prefetch[Item](items: Iterator[Item], depth: int) -> Generator[Item]:
    """Yields `items` in order, while a thread buffers up to `depth` further items.

    An exception reaches the consumer after the items that precede it.
    Closing or releasing the generator stops the thread.
    """
    # An executor's thread never blocks on a full queue and is joined at exit. A daemon thread
    # that is still inside a decoder when Python exits would abort the process.
    executor = ThreadPoolExecutor(max_workers=1, thread_name_prefix="siamjax-prefetch")
    try:
        futures = deque(executor.submit(next, items, _END) for _ in range(depth))
        while (item := futures.popleft().result()) is not _END:
            futures.append(executor.submit(next, items, _END))
            yield item
    finally:
        executor.shutdown(cancel_futures=True)


def read_in_background[Item](items: Generator[Item], drop: bool = False) -> Generator[Item]:
    """Yields `items` from a thread that is abandoned on closing if it is blocked, as by a socket.

    Args:
        drop: replace an item that was not consumed in time with the next, instead of waiting.
            The first and last items are never dropped.
    """
    changed, closed = threading.Condition(), threading.Event()
    buffer: list[Item] = []
    outcome: list[BaseException | None] = []

    def produce_items() -> None:
        error = None
        try:
            with contextlib.closing(items):
                for count, item in enumerate(items):
                    with changed:
                        if not (drop and count > 1):
                            changed.wait_for(lambda: closed.is_set() or not buffer)
                        if closed.is_set():
                            return
                        buffer[:] = [item]
                        changed.notify()
        except BaseException as caught:
            error = caught
        with changed:
            outcome.append(error)
            changed.notify()

    thread = threading.Thread(target=produce_items, name="siamjax-reader", daemon=True)
    thread.start()
    try:
        while True:
            with changed:
                changed.wait_for(lambda: buffer or outcome)
                if not buffer:
                    break
                item = buffer.pop()
                changed.notify()
            yield item
        if error := outcome[0]:
            raise error
    finally:
        if not sys.is_finalizing():  # By then, Python has halted the thread.
            with changed:
                closed.set()
                changed.notify()
            thread.join(_CLOSE_TIMEOUT_SECONDS)

import subprocess
import sys
import threading
import time

from siamjax.io.prefetch import prefetch, read_in_background


def test_prefetch_buffers_at_most_depth_items():
    produced, buffer_full = [], threading.Event()

    def generate_numbers():
        for number in range(1000):
            produced.append(number)
            if number == 3:
                buffer_full.set()
            yield number

    items = prefetch(generate_numbers(), depth=3)
    assert next(items) == 0
    assert buffer_full.wait(30)
    time.sleep(0.05)
    assert produced == [0, 1, 2, 3]
    assert list(items) == list(range(1, 1000))


def test_read_in_background_keeps_first_and_newest_item():
    is_finished = threading.Event()

    def generate_numbers():
        yield from range(100)
        is_finished.set()

    items = read_in_background(generate_numbers(), drop=True)
    assert next(items) == 0
    assert is_finished.wait(30)
    assert list(items) == [99]
    assert list(read_in_background(generate_numbers())) == list(range(100))


def test_read_in_background_lets_process_exit_while_blocked():
    program = (
        "import time; from siamjax.io.prefetch import read_in_background\n"
        "closed, unfinished = (read_in_background(time.sleep(s) for s in (0, 999)) for _ in 'ab')\n"
        "next(closed), next(unfinished), closed.close()"
    )
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=60)
    assert (run.returncode, run.stderr) == (0, b"")

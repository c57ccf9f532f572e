import tarfile
from pathlib import Path

import cv2
import numpy as np
import pytest

from siamjax.data.frame_sources import ImageDirectory
from siamjax.data.regions import to_box
from siamjax.data.sequence import Sequence


@pytest.fixture(scope="session")
def benchmark_directory(shared_directory, tmp_path_factory):
    """The directory with real annotations in `truth` and published results in `results`."""
    directory = tmp_path_factory.mktemp("real")
    with tarfile.open(shared_directory / "data" / "benchmarks.tar.xz") as archive:
        archive.extractall(directory, filter="data")
    return directory / "benchmarks"


@pytest.fixture
def make_sequence():
    """Returns a factory of sequences that have boxes or VOT regions, and no frames."""

    def make(boxes=(), name="clip", **fields):
        boxes = [to_box(region) for region in fields.get("regions", ())] or boxes
        missing_path = Path("nowhere")
        return Sequence(
            name, np.array(boxes, float), ImageDirectory(missing_path), missing_path, **fields
        )

    return make


@pytest.fixture
def write_sequence(tmp_path):
    """Returns a function that writes a sequence of a moving textured patch to `tmp_path/data`."""

    def make(name, length):
        directory, rng = tmp_path / "data" / name, np.random.default_rng(length)
        directory.mkdir(parents=True)
        patch = cv2.resize(rng.integers(0, 256, (4, 6, 3), np.uint8), (30, 20))
        corners = [(20 + 2 * frame, 30 + frame) for frame in range(length)]
        for frame, (x, y) in enumerate(corners):
            image = np.full((120, 160, 3), 90, np.uint8)
            image[y : y + 20, x : x + 30] = patch
            cv2.imwrite(str(directory / f"{frame}.png"), image)
        (directory / "gt.txt").write_text("".join(f"{x + 1},{y + 1},30,20\n" for x, y in corners))
        return directory

    return make

import json
import zipfile

import cv2
import numpy as np
import pytest

from siamjax.data.sampling.corpus import read_corpus
from siamjax.data.sampling.shard_loader import ShardLoader
from siamjax.data.sampling.shards import PoolConfig


@pytest.fixture(scope="session")
def red_tracks(tmp_path_factory):
    """A track zip of red rectangles at random positions on blue: stills and short videos."""
    path, rng, lines = tmp_path_factory.mktemp("data") / "red.zip", np.random.default_rng(0), []
    with zipfile.ZipFile(path, "w") as archive:
        for track, length in enumerate([1, 4] * 4):
            names, boxes = [f"{track}_{time}.png" for time in range(length)], []
            for name in names:
                x, y = rng.integers(60, 90, 2).tolist()
                image = np.zeros((200, 240, 3), np.uint8)
                image[..., 0] = cv2.resize(rng.integers(100, 256, (8, 8), np.uint8), (240, 200))
                image[y : y + 44, x : x + 72] = 0, 0, 255
                archive.writestr(name, cv2.imencode(".png", image)[1].tobytes())
                boxes.append([x, y, 72, 44])
            item = {"source": "made", "label": str(track), "images": names, "boxes": boxes}
            lines.append(json.dumps(item))
        archive.writestr("tracks.jsonl", "\n".join(lines))
    return path


@pytest.fixture(scope="session")
def make_pool():
    def load_pool(path, megapixels=2, seed=0):
        config = PoolConfig(shelves=1, megapixels=megapixels)
        with ShardLoader(read_corpus([str(path)]), config, seed) as loader:
            return loader.get_pool(0)

    return load_pool

"""Datasets that the coco, davis, tao and youtube_vis builders of tensorflow-datasets 4.9 prepared.

Their input was generated: a red rectangle at `[30 + 2 t, 10 + t, 24, 16]` in 96x48 frames, with
no label on frame 1. coco and youtube_vis also have a crowd, and an example with no object.
"""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from siamjax import InputError
from siamjax.data.sampling.corpus import read_corpus

pytest.importorskip("tensorflow_datasets")

DATASETS = Path(__file__).with_name("tfds")


@pytest.mark.filterwarnings("ignore:tensorflow-datasets stores TAO")
@pytest.mark.parametrize(
    ("name", "frames", "crowd_count"),
    [("coco", [0], 1), ("davis", [0, 2], 0), ("tao", [0, 2], 0), ("youtube_vis", [0, 2], 1)],
)
def test_read_corpus_reads_catalog_schema(name, frames, crowd_count):
    corpus = read_corpus([str(DATASETS / name)])
    (track,) = corpus.tracks
    assert (track.usable.tolist(), corpus.skipped["crowd annotations"]) == (frames, crowd_count)
    for t, image in zip(frames, track.read(frames), strict=True):
        np.testing.assert_allclose(track.boxes[t], [30 + 2 * t, 10 + t, 24, 16], atol=1e-3)
        expected = np.zeros((48, 96), bool)
        expected[10 + t : 26 + t, 30 + 2 * t : 54 + 2 * t] = True
        # The tao builder stored this video in directory listing order, which was reversed.
        if name != "tao":
            assert ((image[..., 0] > 127) != expected).sum() < 30
        if name == "davis":
            np.testing.assert_array_equal(image[..., 3], 255 * expected)
    assert "tensorflow" not in sys.modules


def test_read_corpus_warns_of_tao_frame_order():
    with pytest.warns(UserWarning, match="directory listing order"):
        read_corpus([str(DATASETS / "tao")])


def test_read_corpus_rejects_truncated_record(tmp_path):
    (path,) = shutil.copytree(DATASETS / "coco", tmp_path / "coco").glob("*.tfrecord-*")
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match="is damaged"):
        read_corpus([str(path.parent)])

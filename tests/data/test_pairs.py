"""The corpus, the shards, the pool and the pair sampler."""

import dataclasses
import functools
import json
import zipfile

import cv2
import jax
import numpy as np
import pytest

from siamjax import InputError
from siamjax.data.sampling.corpus import read_corpus
from siamjax.data.sampling.pairs import PairSampling
from siamjax.data.sampling.shard_loader import ShardLoader
from siamjax.data.sampling.shards import PoolConfig
from siamjax.geometry.boxes import iou
from siamjax.geometry.framing import Framing

POOL = PoolConfig(shelves=2, megapixels=2, refill_every=10)


def write_zip(path, objects):
    """Writes still images of a rectangle on black; an object is (color, box, image size)."""
    with zipfile.ZipFile(path, "w") as archive:
        lines = []
        for index, (color, (x, y, w, h), size) in enumerate(objects):
            image = np.zeros((*size[::-1], 3), np.uint8)
            image[y : y + h, x : x + w] = color[::-1]
            archive.writestr(f"{index}.png", cv2.imencode(".png", image)[1].tobytes())
            track = {"images": [f"{index}.png"], "boxes": [[x, y, w, h]]}
            lines.append(json.dumps({"source": "blocks", "label": "block", **track}))
        archive.writestr("tracks.jsonl", "\n".join(lines))
    return str(path)


@pytest.fixture(scope="module")
def blocks(tmp_path_factory):
    red = (255, 0, 0), (150, 100, 60, 30), (400, 300)
    large_green = (0, 255, 0), (700, 500, 200, 400), (1900, 1500)
    return write_zip(tmp_path_factory.mktemp("data") / "blocks.zip", [red, large_green])


def find_bright_box(image):
    rows, columns = np.nonzero(image.max(-1) > 150)
    return np.array([columns.min(), rows.min(), np.ptp(columns) + 1, np.ptp(rows) + 1], float)


@pytest.mark.parametrize(("warp", "min_overlap"), [(0.0, 0.88), (1.0, 0.7)])
def test_pair_labels_match_object(blocks, warp, min_overlap):
    sampling = PairSampling(
        shift=0.2, scale=0.1, negatives=0.5, warp=warp, collage=False, parts=0, photometric=False
    )
    with ShardLoader(read_corpus([blocks]), POOL, seed=0) as loader:
        make_pairs = jax.jit(
            jax.vmap(lambda key, pool: sampling(key, pool, Framing(80, 160, "area")), (0, None))
        )
        pairs = jax.device_get(
            make_pairs(jax.random.split(jax.random.key(0), 40), loader.get_pool(0))
        )
    overlaps = []
    for template, size, search, box, present in zip(*pairs[:5], strict=True):
        np.testing.assert_allclose(find_bright_box(template)[2:], size.clip(max=1) * 80, atol=2)
        overlaps.append(iou(find_bright_box(search) - (80, 80, 0, 0), box))
        assert present == (template.max((0, 1)).argmax() == search.max((0, 1)).argmax())
    assert np.quantile(overlaps, 0.1) > min_overlap
    assert 0 < pairs.present.sum() < 40
    assert pairs.box[:, 0].std() > 8


@pytest.fixture(scope="module")
def triangle_pairs(tmp_path_factory):
    """Pairs with dynamic templates, of a red and a green triangle that have masks."""
    path, lines = tmp_path_factory.mktemp("data") / "triangles.zip", []
    with zipfile.ZipFile(path, "w") as archive:
        for name, color in ("red.png", (0, 0, 255, 255)), ("green.png", (0, 255, 0, 255)):
            image = np.zeros((300, 400, 4), np.uint8)
            cv2.fillPoly(image, [np.array([[150, 100], [229, 100], [150, 139]])], color)
            archive.writestr(name, cv2.imencode(".png", image)[1].tobytes())
            track = {"images": [name], "boxes": [[150, 100, 80, 40]], "masked": True}
            lines.append(json.dumps({"source": "triangles", "label": "triangle", **track}))
        archive.writestr("tracks.jsonl", "\n".join(lines))
    plain = PairSampling(0, 0.1, 0.1, negatives=0, warp=0, collage=False, parts=0)
    sampling = dataclasses.replace(
        plain, photometric=False, rotation=1, extra_context=0.5, wrong_dynamic=0.4
    )
    with ShardLoader(read_corpus([str(path)]), POOL, seed=0) as loader:
        sample = functools.partial(sampling, framing=Framing(80, 160, "area"), dynamic=True)
        keys = jax.random.split(jax.random.key(0), 100)
        return jax.device_get(jax.jit(jax.vmap(sample, (0, None)))(keys, loader.get_pool(0)))


def test_rotation_recomputes_box_from_mask(triangle_pairs):
    boxes = np.array([find_bright_box(image) for image in triangle_pairs.search]) - (80, 80, 0, 0)
    assert np.quantile(np.abs(boxes - triangle_pairs.box).max(1), 0.9) < 3.5
    aspects = boxes[:, 2] / boxes[:, 3]
    assert aspects.min() < 0.6 and aspects.max() > 1.7
    is_bright = triangle_pairs.search.max(-1) > 128
    assert ((triangle_pairs.mask > 0.5) != is_bright).mean() < 1e-3


def test_extra_context_shrinks_target_in_template(triangle_pairs):
    sides = np.sqrt(triangle_pairs.target_size.prod(1))
    assert (sides > 0.45).mean() == pytest.approx(0.55, abs=0.15)
    assert 0.5 / 2.4 < sides.min() < 0.3


def test_dynamic_template_is_initial_noisy_or_wrong(triangle_pairs):
    initial, dynamic = triangle_pairs.template, triangle_pairs.dynamic_template
    is_initial = (initial == dynamic).all((1, 2, 3))
    is_wrong = initial.max((1, 2)).argmax(1) != dynamic.max((1, 2)).argmax(1)
    # With two tracks, half of the draws of another track return the same one.
    assert is_wrong.mean() == pytest.approx(0.2, abs=0.1)
    assert is_initial.mean() == pytest.approx(0.3, abs=0.12)
    actual_sizes = np.array([find_bright_box(image)[2:] for image in dynamic]) / 80
    errors = np.log(triangle_pairs.dynamic_size / actual_sizes).mean(1)
    assert errors[is_initial].std() < 0.04 and 0.08 < errors[~is_initial].std() < 0.18


def test_thermal_pairs_are_gray_and_low_contrast_reduces_range(blocks):
    plain = PairSampling(negatives=0, warp=0, collage=False, parts=0, grayscale=0)
    sampling = dataclasses.replace(plain, thermal=0.5, low_contrast=1, channel_swap=1)
    with ShardLoader(read_corpus([blocks]), POOL, seed=0) as loader:
        sample = functools.partial(sampling, framing=Framing(32, 64, "area"))
        keys = jax.random.split(jax.random.key(0), 60)
        pairs = jax.device_get(jax.jit(jax.vmap(sample, (0, None)))(keys, loader.get_pool(0)))
    colors = pairs.template[:, 16, 16]
    is_gray = np.ptp(colors, axis=-1) < 1e-2
    assert is_gray.mean() == pytest.approx(0.5, abs=0.2)
    np.testing.assert_array_equal(np.ptp(pairs.search, axis=-1).max((1, 2)) < 1e-2, is_gray)
    assert np.median(np.ptp(colors[~is_gray], axis=-1)) < 150
    assert (colors[~is_gray].argmax(1) == 2).any()  # The dataset has no blue object.


def test_read_corpus_multiplies_by_track_weight(tmp_path):
    def read_probabilities(*weights):
        track = {"source": "s", "label": "l", "boxes": [[0, 0, 9, 9]]}
        lines = [json.dumps({**track, "images": [f"{w}.png"], "weight": w}) for w in weights]
        with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
            archive.writestr("tracks.jsonl", "\n".join(lines))
        return read_corpus([str(tmp_path / "a.zip")]).probabilities

    assert read_probabilities(1, 3) == pytest.approx([0.25, 0.75])
    with pytest.raises(InputError, match=r"Line 2 .* a weight above 0"):
        read_probabilities(1, -3)


def test_read_corpus_mixes_by_weight(blocks, write_clips, tmp_path):
    corpus = read_corpus([f"{blocks}@3", str(write_clips(tmp_path, length=3))])
    is_block = np.array([track.source == "blocks" for track in corpus.tracks])
    assert corpus.probabilities[is_block].sum() == pytest.approx(0.75)
    with ShardLoader(corpus, POOL, seed=0) as loader:
        pool = loader.get_pool(0)
    tracks = jax.vmap(pool.draw_track)(jax.random.split(jax.random.key(0), 4000))
    assert is_block[pool.shards.ranks.ravel()[tracks]].mean() == pytest.approx(0.75, abs=0.04)
    with pytest.raises(InputError, match="expected a number above 0"):
        read_corpus([f"{blocks}@much"])


def test_pool_depends_only_on_seed_and_step(write_clips, tmp_path):
    corpus = read_corpus([str(write_clips(tmp_path, length=20))])

    def load_pool(seed, *example_counts):
        with ShardLoader(corpus, POOL, seed) as loader:
            return [jax.tree.map(np.array, loader.get_pool(pairs)) for pairs in example_counts][-1]

    def is_equal(a, b):
        return jax.tree.all(jax.tree.map(np.array_equal, a, b))

    resumed = load_pool(0, 35)
    assert is_equal(resumed, load_pool(0, 0, 10, 20, 35))
    assert not is_equal(resumed, load_pool(0, 25))
    assert not is_equal(resumed, load_pool(1, 35))


def test_loader_counts_invalid_boxes_and_images(write_clips, tmp_path):
    write_clips(tmp_path, length=6)
    rows = ["91,101,36,50", "NaN,NaN,NaN,NaN", "5,5,0,0", "900,900,20,20", *["91,101,36,50"] * 2]
    (tmp_path / "clip0" / "groundtruth_rect.txt").write_text("\n".join(rows))
    (tmp_path / "clip1" / "0005.png").write_bytes(b"not an image")
    corpus = read_corpus([str(tmp_path)])
    assert corpus.skipped == {"absent or empty boxes": 2}
    with ShardLoader(corpus, POOL, seed=0) as loader:
        assert sorted(loader.get_pool(0).shards.lengths[0, :3].tolist()) == [3, 5, 6]
    kinds = sorted(failure.kind for failure in loader.failures)
    assert kinds == ["boxes outside their image", "unreadable images"]


def test_read_corpus_maps_track_rows_by_frame_target_and_visible(write_clips, tmp_path):
    clip = write_clips(tmp_path / "clips", count=1, length=8) / "clip0"
    directory = clip.rename(tmp_path / "clips" / "video")
    (directory / "groundtruth_rect.txt").unlink()
    rows = [f"{t},0,{90 + 3 * t},{100 - t},36,50,0.9,{int(t != 5)}" for t in range(3, 8)]
    rows += [f"{t},1,10,20,30,40,0.9,1" for t in range(6, 8)]
    header = "frame,target,x,y,w,h,score,visible"
    directory.with_suffix(".csv").write_text("\n".join([header, *sorted(rows)]))
    first, second = read_corpus([str(tmp_path / "clips")]).tracks
    assert (first.usable.tolist(), second.usable.tolist()) == ([3, 4, 6, 7], [6, 7])
    assert (first.boxes[4].tolist(), second.boxes[6].tolist()) == (
        [102, 96, 36, 50],
        [10, 20, 30, 40],
    )
    (image,) = first.read([4])
    np.testing.assert_array_equal(image[..., ::-1], cv2.imread(str(directory / "0004.png")))


def test_read_corpus_rejects_otb(shared_directory):
    with pytest.raises(InputError, match="is OTB"):
        read_corpus([str(shared_directory / "data" / "otb-dev")])


def test_read_corpus_reads_tfds_array_record(tmp_path):
    tfds = pytest.importorskip("tensorflow_datasets")
    features = tfds.features
    image = np.zeros((100, 200, 3), np.uint8)
    image[20:60, 100:150] = 255
    cv2.imwrite(image_path := str(tmp_path / "a.png"), image)

    class Blocks(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            objects = features.Sequence({"bbox": features.BBoxFeature(), "label": np.int64})
            schema = features.FeaturesDict({"image": features.Image(), "objects": objects})
            return tfds.core.DatasetInfo(builder=self, features=schema)

        def _split_generators(self, manager):
            return {"train": self._generate_examples()}

        def _generate_examples(self):
            annotation = {"bbox": features.BBox(0.2, 0.5, 0.6, 0.75), "label": 7}
            yield 0, {"image": image_path, "objects": [annotation]}

    builder = Blocks(data_dir=tmp_path / "prepared", file_format="array_record")
    offline = tfds.download.DownloadConfig(try_download_gcs=False)
    builder.download_and_prepare(download_config=offline)
    (track,) = read_corpus([str(builder.data_dir)]).tracks
    np.testing.assert_allclose(track.boxes, [[100, 20, 50, 40]], atol=1e-3)
    np.testing.assert_array_equal(next(iter(track.read([0]))), image)

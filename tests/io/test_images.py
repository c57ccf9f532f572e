import struct

import cv2
import numpy as np
import pytest

from siamjax import InputError
from siamjax.io.images import list_images, read_image, sort_frame_names


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize(
    ("stored", "rgb"),
    [
        (np.uint8([70]), [70, 70, 70]),
        (np.uint8([10, 20, 30, 255]), [30, 20, 10]),
        (np.uint16([0, 25_700, 65_535]), [65_535, 25_700, 0]),
        (np.uint16([4095]), [4095] * 3),
    ],
    ids=["gray", "rgba", "16-bit", "12-bit gray"],
)
def test_read_image_returns_rgb_at_stored_depth(tmp_path, suffix, stored, rgb):
    cv2.imwrite(str(tmp_path / f"a{suffix}"), np.tile(stored, (5, 7, 1)))
    expected = np.tile(np.array(rgb, stored.dtype), (5, 7, 1))
    np.testing.assert_array_equal(read_image(tmp_path / f"a{suffix}"), expected, strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.int16])
def test_read_image_reads_signed_and_float_tiff(tmp_path, dtype):
    stored = np.arange(-5, 30, dtype=dtype).reshape(5, 7)
    cv2.imwrite(str(tmp_path / "a.tif"), stored)
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif"), np.dstack([stored] * 3))


def test_read_image_applies_exif_orientation(tmp_path):
    jpeg = cv2.imencode(".jpg", np.zeros((8, 16), np.uint8))[1].tobytes()
    exif = b"Exif\0\0MM" + struct.pack(">HIHHHIHHI", 42, 8, 1, 0x112, 3, 1, 6, 0, 0)
    segment = b"\xff\xe1" + struct.pack(">H", len(exif) + 2) + exif
    (tmp_path / "a.jpg").write_bytes(jpeg[:2] + segment + jpeg[2:])
    assert read_image(tmp_path / "a.jpg").shape == (16, 8, 3)


def test_read_image_rejects_multiple_pages(tmp_path):
    cv2.imwritemulti(str(tmp_path / "a.tif"), [np.zeros((5, 7), np.uint8)] * 3)
    with pytest.raises(InputError, match="has 3 pages"):
        read_image(tmp_path / "a.tif")


def test_list_images_ignores_other_entries(tmp_path):
    names = ["f1.png", "F2.PNG", "f9.bmp", "f10.TIF", "f100.png"]
    for name in [*names, "._f1.png", ".DS_Store", "groundtruth.txt", "Thumbs.db"]:
        (tmp_path / name).touch()
    (tmp_path / "directory.png").mkdir()
    assert list_images(tmp_path) == [tmp_path / name for name in names]


@pytest.mark.parametrize(
    "pattern", ["{seconds}", "t={seconds:g}s", "{seconds:.3f}", "v1.2_{index}", "cam1.{index}"]
)
def test_sort_frame_names_orders_seconds_and_counters(pattern):
    names = [pattern.format(index=index, seconds=index / 25) + ".png" for index in range(300)]
    assert sort_frame_names(np.random.default_rng(0).permutation(names).tolist()) == names


def test_sort_frame_names_ignores_case_and_padding():
    rng = np.random.default_rng(0)
    pairs = sorted({tuple(pair) for pair in rng.integers(0, 120, (200, 2)).tolist()})
    names = [f"{rng.choice(['cam', 'CAM'])}{a}_{b:0{rng.integers(1, 5)}}.jpg" for a, b in pairs]
    assert sort_frame_names(rng.permutation(names).tolist()) == names

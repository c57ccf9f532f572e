import struct

import numpy as np
import pytest

from siamjax.data.regions import Code, read_regions, to_box
from siamjax.errors import InputError


def test_read_regions_parses_text_and_binary_files(tmp_path):
    (tmp_path / "a.txt").write_text("1\n1,2,3,4\n0,0,4,0,4,2,0,2\nm2,1,3,2,1,4,1\nnan,nan,nan,nan")
    (tmp_path / "a.bin").write_bytes(
        struct.pack("<hI", 1, 5)
        + struct.pack("<BI", 0, 1)
        + struct.pack("<B4f", 1, 1, 2, 3, 4)
        + struct.pack("<BH8f", 2, 4, 0, 0, 4, 0, 4, 2, 0, 2)
        + struct.pack("<BhhHHH3H", 3, 2, 1, 3, 2, 3, 1, 4, 1)
        + struct.pack("<BI", 0, 0)
    )
    for name in ("a.txt", "a.bin"):
        started, box, polygon, mask, absent = read_regions(tmp_path / name)
        assert (started, absent) == (Code.STARTED, Code.SKIPPED)
        assert mask.decode_pixels().tolist() == [[0, 1, 1], [1, 1, 0]]
        boxes = [to_box(region).tolist() for region in (box, polygon, mask)]
        assert boxes == [[1, 2, 3, 4], [0, 0, 5, 3], [2, 1, 3, 2]]


def test_to_box_preserves_center_and_area_of_rotated_rectangle():
    # Sides 5 and 10 within an enclosing box of 10 by 11, about the pixel (21, 25.5).
    box = to_box(np.array([20, 20, 24, 23, 18, 31, 14, 28.0]) + [2, 0] * 4)
    np.testing.assert_allclose(box[:2] + (box[2:] - 1) / 2, [21, 25.5])
    np.testing.assert_allclose(box[2:] - 1, np.array([10, 11]) * (50 / 110) ** 0.5)


@pytest.mark.parametrize("row", ["1,2,3", "7", "m0,0,2,2,3,3", "m0,0,99999,99999,1", "m1,2"])
def test_read_regions_reports_invalid_line(tmp_path, row):
    (tmp_path / "a.txt").write_text(f"1\n{row}\n")
    with pytest.raises(InputError, match=r"a\.txt, line 2"):
        read_regions(tmp_path / "a.txt")

"""VOT's regions: rectangles, polygons, masks, and status codes for frames without one."""

import enum
import struct
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from siamjax.errors import InputError
from siamjax.geometry.boxes import cxcywh_to_xywh, xyxy_to_xywh
from siamjax.io.text_files import parse_numbers, read_fields

MAX_SIDE = 8192  # Maximum mask width and height in pixels; VOT's frames are at most 1920 wide.


class Code(enum.IntEnum):
    """The status of a frame that has no region. An absent target is read as `SKIPPED`."""

    SKIPPED = 0
    STARTED = 1
    FAILED = 2


@dataclass(frozen=True, eq=False)
class Mask:
    """A run-length mask of the window `x, y, w, h`: row by row, background first."""

    window: tuple[int, int, int, int]
    runs: np.ndarray

    def decode_pixels(self) -> np.ndarray:
        """Returns the window's pixels as bool [h, w]."""
        _, _, w, h = self.window
        flat = np.repeat(np.arange(len(self.runs)) % 2 == 1, self.runs)
        return np.pad(flat, (0, w * h - len(flat))).reshape(h, w)


# An array is a rectangle `x, y, w, h` or a polygon `x1, y1, x2, y2, ...`.
Region = np.ndarray | Mask | Code


def read_regions(path: Path) -> list[Region]:
    """Reads one region per frame, from text or from vot-toolkit's `.bin` form."""
    if path.suffix == ".bin":
        return _read_binary(path)
    regions = []
    for line_number, fields in read_fields(path):
        is_mask = fields[0].startswith("m")
        values = parse_numbers(path, line_number, [fields[0].removeprefix("m"), *fields[1:]])
        regions.append(
            (_parse_mask if is_mask else parse_region)(values, f"{path}, line {line_number},")
        )
    return regions


def parse_region(values: list[float], location: str) -> Region:
    """Converts a row to a code, rectangle or polygon. `location` prefixes an error message."""
    array = np.array(values, float)
    if not np.isfinite(array).all():
        return Code.SKIPPED
    if len(values) == 1 and values[0] in (0, 1, 2):
        return Code(int(values[0]))
    if len(values) < 4 or len(values) % 2:
        raise InputError(
            f"{location} has {len(values)} values; expected a box, a polygon or a code."
        )
    return array


def to_box(region: Region) -> np.ndarray:
    """Returns a region's initialization box as `xywh` [4]; NaN if there is no target.

    A rotated rectangle gives the axis-aligned box of equal center and area, as in the VOT toolkits.
    """
    if isinstance(region, Code):
        return np.full(4, np.nan)
    if isinstance(region, Mask):
        decode_pixels = region.decode_pixels()
        xs, ys = (
            np.flatnonzero(decode_pixels.any(axis=0)),
            np.flatnonzero(decode_pixels.any(axis=1)),
        )
        if not len(xs):
            return np.full(4, np.nan)
        corners = np.array([xs[0], ys[0], xs[-1] + 1, ys[-1] + 1], float)
        return xyxy_to_xywh(corners + np.tile(region.window[:2], 2))
    if len(region) == 4:
        return region
    points = region.reshape(-1, 2)
    low, high = points.min(axis=0), points.max(axis=0)
    size = high - low
    if not size.all():
        return np.full(4, np.nan)
    if len(points) != 4:
        return np.concatenate([low, size + 1])
    sides = np.hypot(*(points[1:3] - points[:2]).T)
    size = size * np.sqrt(sides.prod() / size.prod())
    # Vertices are inclusive pixel indices: add 0.5 to the center and 1 to the size.
    return cxcywh_to_xywh(np.concatenate([points.mean(axis=0) + 0.5, size + 1]))


def _parse_mask(values: list[float], location: str) -> Mask:
    size, runs = np.array(values[2:4]), np.array(values[4:])
    is_valid = len(values) >= 4 and np.isfinite(values).all() and min(values[2:]) >= 0
    if not is_valid or size.max() > MAX_SIDE or runs.sum() > size.prod():
        raise InputError(
            f"{location} has an invalid mask; expected x,y,w,h with sides of at most {MAX_SIDE}, "
            "then runs that fit that window."
        )
    x, y, w, h = map(int, values[:4])
    return Mask((x, y, w, h), runs.astype(np.int32))


def _read_binary(path: Path) -> list[Region]:
    with path.open("rb") as file:

        def unpack(layout: str) -> list:
            return list(struct.unpack(f"<{layout}", file.read(struct.calcsize(f"<{layout}"))))

        def read_region(kind: int) -> Region:
            if kind == 3:
                *window, count = unpack("hhHHH")
                return _parse_mask(window + unpack(f"{count}H"), str(path))
            layout = f"{2 * unpack('H')[0]}f" if kind == 2 else ("I", "4f")[kind]
            return parse_region(unpack(layout), str(path))

        try:
            _, length = unpack("hI")
            return [read_region(*unpack("B")) for _ in range(length)]
        except (struct.error, IndexError):
            raise InputError(f"{path} is corrupt; expected a vot-toolkit trajectory.") from None

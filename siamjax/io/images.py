"""Lists and decodes image files."""

import os
import re
from collections.abc import Iterable
from decimal import Decimal
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from siamjax.errors import InputError

IMAGE_SUFFIXES = {".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
_encode_path: Any = os.fsencode  # OpenCV crashes on a str that is not valid UTF-8.


def decode_image(source: np.ndarray | Path, name: str, page: int = 0) -> np.ndarray:
    """Decodes a byte array or a file's `page` to oriented RGB [H, W, 3] at the stored bit depth."""
    flags = cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH
    try:
        if isinstance(source, Path):  # A stack may exceed OpenCV's 2 GB limit on buffers.
            image = cv2.imreadmulti(_encode_path(source), page, 1, flags=flags)[1][0]
        else:
            image = cv2.imdecodemulti(source, flags, range=(0, 1))[1][0]
    except (cv2.error, IndexError):
        raise InputError(f"{name!r} is damaged or is not an image.") from None
    if image.ndim == 2:
        return cv2.merge([image] * 3)
    return image[..., ::-1] if image.itemsize > 1 else cv2.cvtColor(image, cv2.COLOR_BGR2RGB)


def read_image(path: str | os.PathLike[str]) -> np.ndarray:
    """Reads a single-page image file; see `decode_image`."""
    try:
        image = decode_image(np.fromfile(path, np.uint8), str(path))
    except OSError as error:
        raise InputError(f"Cannot read the image {str(path)!r}: {error.strerror}.") from None
    if (page_count := count_tiff_pages(Path(path))) > 1:
        raise InputError(f"{str(path)!r} has {page_count} pages; expected one frame per file.")
    return image


def count_tiff_pages(path: Path) -> int:
    """Returns the number of pages in a TIFF file, or 0 for any other file."""
    return cv2.imcount(_encode_path(path)) if path.suffix.lower() in (".tif", ".tiff") else 0


def get_natural_sort_key(name: str | Path, decimals: bool = False) -> tuple[list, str]:
    """Orders `2` before `10`, ignoring case, and with `decimals`, `0.04` before `0.2`."""
    parts = re.split(r"(\d+(?:\.\d+)?)" if decimals else r"(\d+)", str(name).casefold())
    return [Decimal(part) if index % 2 else part for index, part in enumerate(parts)], str(name)


def sort_frame_names(names: Iterable[str]) -> list[str]:
    """Returns the image names in frame order, without hidden files such as `._1.jpg`."""
    names = [name for name in names if Path(name).suffix.lower() in IMAGE_SUFFIXES]
    names = [name for name in names if not Path(name).name.startswith(".")]
    # A trailing zero implies a counter (1.9, 1.10) or a fixed width, and both sort as integers.
    decimals = not any(re.search(r"\d\.\d+0(?!\d)", Path(name).name) for name in names)
    return sorted(names, key=lambda name: get_natural_sort_key(name, decimals))


def list_images(directory: str | os.PathLike[str]) -> list[Path]:
    """Returns the images directly inside `directory`, in frame order."""
    try:
        names = [entry.name for entry in os.scandir(directory) if not entry.is_dir()]
    except OSError as error:
        raise InputError(f"Cannot list {str(directory)!r}: {error.strerror}.") from None
    return [Path(directory, name) for name in sort_frame_names(names)]

"""Reads a `.safetensors` file, or a `.pth` in zip or legacy form, without PyTorch."""

import io
import math
import zipfile
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from siamjax.errors import InputError
from siamjax.weights.importing.pickles import Storage, Tensor, unpickle

# The largest published file, SiamRPNBIG, holds 90 million values. Snapshots add an optimizer's.
MAX_FILE_BYTES = 2**31
MAX_VALUES = 2**28
MAX_TENSORS = 20_000
MAX_INDEX_BYTES = 2**24  # Of a safetensors header or a zipped pickle.
MAX_EXPANSION_RATIO = 8  # Bytes unzipped, or bytes of tensors, for each byte of the file.
_EXTRA_BYTES = 2**20  # Added to that limit, so that small files may exceed the ratio.

_DTYPES = {
    **{f"F{bits}": np.dtype(f"<f{bits // 8}") for bits in (16, 32, 64)},
    **{f"I{bits}": np.dtype(f"<i{bits // 8}") for bits in (8, 16, 32, 64)},
    "BF16": np.dtype("<u2"),
    "U8": np.dtype("u1"),
    "BOOL": np.dtype("?"),
}
_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_STATE_DICT_KEYS = ("state_dict", "net", "model")
# The exceptions that the parsers raise on malformed input.
_PARSE_ERRORS = (
    *(ValueError, LookupError, TypeError, AttributeError, OverflowError, EOFError, RuntimeError),
    *(zipfile.BadZipFile, zlib.error, safetensors.SafetensorError),
)

# A file's top-level value, and a function that returns the bytes of a storage.
_Contents = tuple[Any, Callable[[Storage], bytes | memoryview]]


def read_arrays(path: str | Path) -> dict[str, np.ndarray]:
    """Returns a checkpoint's arrays by key, in PyTorch's axis order. No code in the file is run.

    A snapshot's `state_dict`, `net` or `model` is unwrapped, a `module.` before every key is
    dropped, and bfloat16 becomes float32. The content decides the format, not the file's name.

    Raises:
      InputError: for anything else, or a file beyond the limits in docs/import.md.
    """
    path = Path(path).expanduser()
    if not path.is_file():
        raise InputError(f"There is no file {str(path)!r}; expected a .pth or .safetensors file.")
    try:
        _check_limit("bytes", path.stat().st_size, MAX_FILE_BYTES)
        return _parse_arrays(path.read_bytes())
    except InputError as error:
        raise InputError(f"{str(path)!r} {error}.") from None
    except _PARSE_ERRORS as error:
        raise InputError(
            f"{str(path)!r} is damaged or of another kind; expected a .pth or .safetensors file."
        ) from error


def _parse_arrays(data: bytes) -> dict[str, np.ndarray]:
    max_bytes = MAX_EXPANSION_RATIO * len(data) + _EXTRA_BYTES
    if data[8:9] == b"{" and data[4:8] == bytes(4):
        contents, read = _open_safetensors(data)
    else:
        contents, read = _open_zip(data, max_bytes) if data[:2] == b"PK" else _open_legacy(data)
    tensors = _extract_state_dict(contents)
    # Views take no space in the file, so their total size is checked before any is copied.
    sizes = [(math.prod(t.shape), _DTYPES[t.storage.element].itemsize) for t in tensors.values()]
    _check_limit("values", sum(count for count, _ in sizes), MAX_VALUES)
    _check_limit("bytes of tensors", sum(count * size for count, size in sizes), max_bytes)
    return {key: _copy_array(key, tensor, read(tensor.storage)) for key, tensor in tensors.items()}


def _check_limit(unit: str, amount: int, maximum: int) -> None:
    if amount > maximum:
        raise InputError(f"has {amount:,} {unit}; expected {maximum:,} at most")


def _open_safetensors(data: bytes) -> _Contents:
    _check_limit("bytes of header", int.from_bytes(data[:8], "little"), MAX_INDEX_BYTES)
    entries, tensors = dict(safetensors.deserialize(data)), {}
    for key, entry in entries.items():
        shape = tuple(entry["shape"])
        _check_limit("axes in a tensor", len(shape), 8)
        strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        tensors[key] = Tensor(Storage(key, entry["dtype"], math.prod(shape), 0), 0, shape, strides)
    return tensors, lambda storage: entries[storage.key]["data"]


def _open_zip(data: bytes, max_bytes: int) -> _Contents:
    archive = zipfile.ZipFile(io.BytesIO(data))
    _check_limit("bytes once unzipped", sum(x.file_size for x in archive.infolist()), max_bytes)
    root = archive.namelist()[0].partition("/")[0]

    @cache
    def read_member(name: str) -> bytes:
        info = archive.getinfo(f"{root}/{name}")
        # Only these two methods limit decompression to the requested size.
        if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError("compression")
        with archive.open(info) as file:
            return file.read(info.file_size)

    if f"{root}/byteorder" in archive.namelist() and read_member("byteorder") != b"little":
        raise InputError("is big-endian; expected one saved on a little-endian machine")
    _check_limit("bytes of pickle", archive.getinfo(f"{root}/data.pkl").file_size, MAX_INDEX_BYTES)
    contents, _ = unpickle(io.BytesIO(read_member("data.pkl")))
    return contents, lambda storage: read_member(f"data/{storage.key}")


def _open_legacy(data: bytes) -> _Contents:
    """Parses five pickles; the last lists the order of the length-prefixed storages that follow."""
    stream = io.BytesIO(data)
    if data[:1] != b"\x80" or unpickle(stream)[0] != _LEGACY_MAGIC:
        raise ValueError("magic number")
    _, _, (contents, storages), (order, _) = (unpickle(stream) for _ in range(4))
    start, spans = stream.tell(), {}
    for key in order:
        if not isinstance(key, str):
            raise ValueError("key")
        storage = storages.pop(key)
        end = start + 8 + storage.length * _DTYPES[storage.element].itemsize
        if int.from_bytes(data[start : start + 8], "little") != storage.length:
            raise ValueError("length")
        spans[key], start = memoryview(data)[start + 8 : end], end
    return contents, lambda storage: spans[storage.key]


def _extract_state_dict(contents: Any) -> dict[str, Tensor]:
    if not isinstance(contents, dict):
        raise InputError("contains no dictionary; expected a saved state_dict()")
    nested = (contents[key] for key in _STATE_DICT_KEYS if isinstance(contents.get(key), dict))
    tensors = next(nested, contents)
    _check_limit("entries", len(tensors), MAX_TENSORS)
    for key, value in tensors.items():
        if not isinstance(value, Tensor):
            raise InputError(
                f"has {key[:80]!r}, which is not a tensor; "
                f"expected only tensors, at the top or under one of {', '.join(_STATE_DICT_KEYS)}"
            )
    if all(key.startswith("module.") for key in tensors):
        return {key.removeprefix("module."): tensor for key, tensor in tensors.items()}
    return tensors


def _copy_array(key: str, tensor: Tensor, buffer: bytes | memoryview) -> np.ndarray:
    storage, dtype = tensor.storage, _DTYPES[tensor.storage.element]
    if len(buffer) != storage.length * dtype.itemsize:
        raise ValueError("length")
    first = storage.start + tensor.offset
    last = first + sum((n - 1) * step for n, step in zip(tensor.shape, tensor.strides, strict=True))
    if 0 in tensor.shape:
        array = np.zeros(tensor.shape, dtype)
    elif last < storage.length:
        strides = [step * dtype.itemsize for step in tensor.strides]
        array = np.ndarray(tensor.shape, dtype, buffer, first * dtype.itemsize, strides).copy()
    else:
        raise InputError(
            f"has {key[:80]!r} reaching element {last:,} of its storage; "
            f"expected one below {storage.length:,}"
        )
    if storage.element == "BF16":  # It is the upper half of a float32.
        return np.asarray(array.astype(np.uint32) << 16).view(np.float32)
    return array

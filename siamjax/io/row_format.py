"""Formats array columns as text, several times as fast as `str.format` on each row."""

import string
from collections.abc import Iterator

import numpy as np

_CHUNK_ROW_COUNT = 16_384  # Bounds the memory, and keeps the digit arrays in the CPU's cache.


def format_rows(template: str, *columns: np.ndarray) -> Iterator[bytes]:
    """Yields `template.format(*row)` for every row of `columns`, as UTF-8, in chunks of rows.

    Args:
        template: has the fields `{:d}`, `{:.3f}` (with any precision) and `{}`.
        columns: one array [N] per field. Numbers have at most 18 digits, and NaN is written as
            an empty field. A `{}` column holds `bytes` without NUL.
    """
    for start in range(0, len(columns[0]), _CHUNK_ROW_COUNT):
        chunks = [column[start : start + _CHUNK_ROW_COUNT] for column in columns]
        # Each block is uint8 [width, N], padded with NUL, which is deleted at the end.
        row_count, blocks = len(chunks[0]), []
        for literal, field, spec, _ in string.Formatter().parse(template):
            characters = np.frombuffer(literal.encode(), np.uint8)[:, None]
            blocks.append(np.broadcast_to(characters, (len(characters), row_count)))
            if spec:
                blocks.append(_format_numbers(chunks.pop(0), int(spec.strip(".df") or 0)))
            elif field is not None:
                blocks.append(chunks.pop(0).astype(bytes).view(np.uint8).reshape(row_count, -1).T)
        yield np.concatenate(blocks).T.tobytes().translate(None, b"\0")


def _format_numbers(values: np.ndarray, decimal_count: int) -> np.ndarray:
    is_finite = np.isfinite(values)
    scaled = np.rint(np.where(is_finite, values, 0) * 10.0**decimal_count).astype(np.int64)
    maximum = int(abs(scaled).max())
    remainder, characters = abs(scaled).astype(np.min_scalar_type(maximum)), []
    for position in range(max(len(str(maximum)), decimal_count + 1)):
        if position == decimal_count > 0:
            characters.append(np.full(len(values), ord("."), np.uint8))
        quotient = remainder // 10
        digit = (remainder - quotient * 10).astype(np.uint8) + ord("0")
        characters.append(digit * (remainder > 0) if position > decimal_count else digit)
        remainder = quotient
    characters.append((scaled < 0) * np.uint8(ord("-")))
    return np.stack(characters[::-1]) * is_finite

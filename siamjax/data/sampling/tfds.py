"""Reads tracks from a prepared tensorflow-datasets directory, without TensorFlow or a network.

Records are parsed directly: constructing a builder with a `Video` feature imports TensorFlow.
"""

import functools
import itertools
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from siamjax.data.sampling.track import Track
from siamjax.data.sequence import has_area
from siamjax.errors import InputError

type _Example = dict[str, Any]  # Flat value lists by feature path, such as "objects/bbox".

_IMAGE_KEYS = "video", "video/frames", "image"
_MASK_KEY = "video/segmentations"


def read_tfds_tracks(directory: Path) -> Iterator[Track]:
    """Yields the objects of the train split in `directory`, which has a `dataset_info.json`."""
    paths = sorted(directory.glob("*-train.array_record-*")) or sorted(
        directory.glob("*-train.tfrecord-*")
    )
    if not paths:
        raise InputError(
            f"{directory} has no train split; expected array_record or tfrecord files."
        )
    source = paths[0].name.rpartition("-train.")[0]
    if source == "tao":
        # The records hold no file names, so the order cannot be checked or repaired here.
        warnings.warn(
            "tensorflow-datasets stores TAO's frames in directory listing order, which may not "
            "be frame order; check the labels with --sheet.",
            stacklevel=2,
        )
    records = (record for path in paths for record in _list_records(path))
    for index, record in enumerate(records):
        example, scene = record(), f"{source}[{index}]"
        key = next((key for key in _IMAGE_KEYS if key in example), "")
        if not key or not example.keys() & {"objects/bbox", "tracks/category", _MASK_KEY}:
            raise InputError(
                f"{directory} has the features {', '.join(sorted(example))}; expected an image "
                "with objects, or a video with tracks or segmentations."
            )
        objects = _read_masks(example, scene) if _MASK_KEY in example else None
        for label, boxes, is_crowd, mask_id in objects or _read_boxes(example, key, scene):
            read = functools.partial(_read_frames, record, key, scene, mask_id)
            usable = np.flatnonzero(has_area(boxes))
            yield Track(scene, source, scene, label, boxes, usable, read, is_crowd)


def _list_records(path: Path) -> Iterator[Callable[[], _Example]]:
    """Yields, for each record in the file `path`, a thread-safe function that reads it."""
    try:
        from array_record.python.array_record_module import ArrayRecordReader
        from google.protobuf.message import DecodeError
        from tensorflow_datasets.proto import tf_example_pb2
    except ImportError:
        raise InputError(
            f"{path} needs tensorflow-datasets; expected siamjax installed with its tfds extra."
        ) from None

    def read_example(position: int, length: int | None = None) -> _Example:
        try:
            if length is None:
                record = ArrayRecordReader(str(path), "readahead_buffer_size:0").read([position])[0]
            else:
                record = np.fromfile(path, np.uint8, length, offset=position).tobytes()
            features = tf_example_pb2.Example.FromString(record).features.feature
        except (DecodeError, RuntimeError):
            raise damaged from None
        return {
            key: getattr(value, value.WhichOneof("kind") or "bytes_list").value
            for key, value in features.items()
        }

    damaged = InputError(f"{path} is damaged; expected complete tf.train.Example records.")
    if ".array_record-" in path.name:
        if not (reader := ArrayRecordReader(str(path))).ok():
            raise damaged
        yield from (functools.partial(read_example, i) for i in range(reader.num_records()))
        return
    offset, file_size = 0, path.stat().st_size
    while offset < file_size:
        # A TFRecord is a uint64 length, a 4-byte checksum, the data and another checksum.
        length = int.from_bytes(np.fromfile(path, np.uint8, 8, offset=offset).tobytes(), "little")
        start, offset = offset + 12, offset + length + 16
        if offset > file_size:
            raise damaged
        yield functools.partial(read_example, start, length)


def _read_boxes(example: _Example, key: str, scene: str) -> Iterator[tuple[Any, ...]]:
    """Yields each object's label, `xywh` boxes [T, 4], crowd flag and a mask id of 0."""
    if "tracks/category" in example:  # youtube_vis, tao
        labels, crowds = example["tracks/category"], example.get("tracks/is_crowd")
        corners = example["tracks/bboxes/ragged_flat_values"]
        frames = np.array(example["tracks/frames/ragged_flat_values"], int)
        lengths = list(example["tracks/frames/ragged_row_lengths_0"])
    else:  # coco, lvis, voc
        corners, crowds = example["objects/bbox"], example.get("objects/is_crowd")
        frames, lengths = np.zeros(len(corners) // 4, int), [1] * (len(corners) // 4)
        labels = example.get("objects/label", frames)
    # Corners are fractions of the image size, which most schemas do not store.
    height, width = _decode_image(example[key][0], cv2.IMREAD_COLOR_RGB, scene).shape[:2]
    top, left, bottom, right = np.array(corners, np.float32).reshape(-1, 4).T
    rows = np.stack([left, top, right - left, bottom - top], 1) * (width, height, width, height)
    for index, (start, end) in enumerate(itertools.pairwise(np.cumsum([0, *lengths]))):
        boxes = np.full((len(example[key]), 4), np.nan, np.float32)
        boxes[frames[start:end]] = rows[start:end]
        yield str(labels[index]), boxes, bool(crowds and crowds[index]), 0


def _read_masks(example: _Example, scene: str) -> Iterator[tuple[Any, ...]]:
    """Like `_read_boxes`, for davis: pixel values are object ids, 0 background and 255 void."""
    masks, boxes = example[_MASK_KEY], dict[int, np.ndarray]()
    for frame, encoded in enumerate(masks):
        ids = _decode_image(encoded, cv2.IMREAD_GRAYSCALE, scene)
        for mask_id in np.setdiff1d(ids, (0, 255)).tolist():
            rows = boxes.setdefault(mask_id, np.full((len(masks), 4), np.nan, np.float32))
            rows[frame] = cv2.boundingRect((ids == mask_id).view(np.uint8))
    yield from ((scene, rows, False, mask_id) for mask_id, rows in boxes.items())


def _read_frames(
    record: Callable[[], _Example], key: str, scene: str, mask_id: int, indices: Sequence[int]
) -> Iterator[np.ndarray]:
    example = record()
    for index in indices:
        image = _decode_image(example[key][index], cv2.IMREAD_COLOR_RGB, scene)
        if mask_id:
            ids = _decode_image(example[_MASK_KEY][index], cv2.IMREAD_GRAYSCALE, scene)
            image = np.dstack([image, (ids == mask_id) * np.uint8(255)])
        yield image


def _decode_image(encoded: bytes, mode: int, scene: str) -> np.ndarray:
    if not encoded or (image := cv2.imdecode(np.frombuffer(encoded, np.uint8), mode)) is None:
        raise InputError(f"An image of {scene} is unreadable; expected PNG or JPEG data.")
    return image

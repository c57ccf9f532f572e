"""Reads training datasets of any kind into one weighted list of tracks."""

import collections
import dataclasses
import functools
import hashlib
import json
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self

import cv2
import numpy as np

from siamjax.data.frame_sources import VideoFile
from siamjax.data.layouts import read_dataset
from siamjax.data.layouts.common import is_box_file
from siamjax.data.sampling.tfds import read_tfds_tracks
from siamjax.data.sampling.track import Track
from siamjax.data.sequence import has_area
from siamjax.errors import InputError
from siamjax.io.video_reader import VIDEO_SUFFIXES, read_video

# Plain backgrounds, repeated subjects or imprecise boxes reduce the value of these zip sources.
_SOURCE_WEIGHTS = {
    "bobot": 0.5,
    "caltech101": 0.7,
    "drone": 0.2,
    "eth80": 0.3,
    "talk": 0.5,
    "ucf24": 0.4,
    "ytfaces": 0.4,
}


@dataclasses.dataclass(frozen=True)
class Corpus:
    """All tracks, sorted by label, with their sampling probabilities.

    Attributes:
      skipped: the number of skipped boxes and sequences, by reason.
      with_crowds: the corpus before crowd annotations were dropped, if it had any.
    """

    tracks: tuple[Track, ...]
    probabilities: np.ndarray
    skipped: collections.Counter[str]
    with_crowds: Self | None = None

    def digest(self) -> str:
        """Hashes the annotations, crowds included, and the weights; paths do not affect it."""
        if self.with_crowds:
            return self.with_crowds.digest()
        hasher = hashlib.sha256(self.probabilities.astype(np.float32).tobytes())
        for track in self.tracks:
            hasher.update(track.boxes[track.usable].astype(np.float32).tobytes())
        return hasher.hexdigest()


def read_corpus(specs: Sequence[str], video_share: float = 0.55, labeled: bool = True) -> Corpus:
    """Reads and mixes datasets.

    Args:
      specs: each is `PATH` or `PATH@WEIGHT`. A path is a dataset in any known layout, a track
        zip, a directory of track zips, or a prepared tensorflow-datasets directory. A dataset is
        sampled in proportion to its weight, which defaults to 1.
      video_share: the fraction of videos, in a dataset that also has still images.
      labeled: if False, a path may also be a video, or a directory of videos, without boxes.
    """
    skipped: collections.Counter[str] = collections.Counter()
    datasets = []
    for spec in specs:
        path, weight = _parse_spec(spec)
        tracks = [] if labeled else _read_unlabeled_videos(path)
        tracks = tracks or list(_read_tracks(path, skipped))
        skipped["absent or empty boxes"] += sum(len(t.boxes) - len(t.usable) for t in tracks)
        skipped["crowd annotations"] += sum(track.is_crowd for track in tracks)
        tracks = [track for track in tracks if len(track.usable)]
        if all(track.is_crowd for track in tracks):
            raise InputError(f"{path} has no box with an area; expected data to train on.")
        datasets.append((tracks, weight))

    def mix_datasets(keep_crowds: bool) -> tuple[tuple[Track, ...], np.ndarray]:
        weighted: list[tuple[Track, float]] = []
        for tracks, weight in datasets:
            kept = [track for track in tracks if keep_crowds or not track.is_crowd]
            weighted += zip(kept, weight * _compute_probabilities(kept, video_share), strict=True)
        weighted.sort(key=lambda item: (len(item[0].usable) > 1, item[0].label))
        weights = np.array([weight for _, weight in weighted])
        return tuple(track for track, _ in weighted), weights / weights.sum()

    with_crowds = Corpus(*mix_datasets(True), skipped) if skipped["crowd annotations"] else None
    return Corpus(*mix_datasets(False), +skipped, with_crowds)


def _parse_spec(spec: str) -> tuple[Path, float]:
    path, at, number = spec.rpartition("@")
    if not at or Path(spec).expanduser().exists():
        return Path(spec).expanduser(), 1.0
    try:
        weight = float(number)
    except ValueError:
        weight = np.nan
    if not 0 < weight < np.inf:
        raise InputError(f"The weight in {spec!r} is {number!r}; expected a number above 0.")
    return Path(path).expanduser(), weight


def _read_tracks(path: Path, skipped: collections.Counter[str]) -> Iterable[Track]:
    if (path / "dataset_info.json").is_file():
        return read_tfds_tracks(path)
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    if zips := [file for file in files if _is_track_zip(file)]:
        return (track for file in zips for track in _read_zip(file))
    dataset = read_dataset(path, training=True, keep_going=True)
    if dataset.layout == "otb":
        raise InputError(f"{path} is OTB, an evaluation set; expected a training set.")
    skipped["unreadable sequences"] += len(dataset.problems)
    return (
        Track(s.name, dataset.layout, s.name, s.name, s.boxes, np.flatnonzero(s.valid), s.frames)
        for s in dataset.sequences
    )


def _read_unlabeled_videos(path: Path) -> list[Track]:
    """Returns a track for each video at `path`, with a centered box on every frame."""
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    if any(map(is_box_file, files)):
        return []
    tracks = []
    for file in (file for file in files if file.suffix.lower() in VIDEO_SUFFIXES):
        with read_video(file) as video:
            (height, width, _), length = video.first.shape, sum(1 for _ in video)
        side = min(height, width) / 5
        boxes = np.tile([(width - side) / 2, (height - side) / 2, side, side], (length, 1))
        read = functools.partial(VideoFile(file).read, length=length)
        name = file.name
        tracks.append(Track(name, "unlabeled", name, name, boxes, np.arange(length), read))
    return tracks


def _is_track_zip(path: Path) -> bool:
    return zipfile.is_zipfile(path) and zipfile.Path(path, "tracks.jsonl").exists()


def _read_zip(path: Path) -> Iterable[Track]:
    # The tracks keep the archive open. Reading its members is thread-safe.
    archive = zipfile.ZipFile(path)
    for number, line in enumerate(archive.read("tracks.jsonl").splitlines(), start=1):
        if not line.strip():
            continue
        try:
            item = json.loads(line)
            images = item["images"]
            boxes = np.array(item["boxes"], np.float32).reshape(len(images), 4)
            names = images[0], item["source"], item.get("video", images[0]), item["label"]
            weight = float(item.get("weight", 1))
            if not 0 < weight < np.inf:
                raise ValueError(weight)
        except (ValueError, LookupError, TypeError):
            raise InputError(
                f"Line {number} of tracks.jsonl in {path} is damaged; "
                "expected a source, a label, images, one box for each image, and a weight above 0."
            ) from None
        read = functools.partial(_decode_members, archive, images, item.get("masked", False))
        name, source, scene, label = map(str, names)
        usable = np.flatnonzero(has_area(boxes))
        yield Track(name, source, scene, label, boxes, usable, read, weight=weight)


def _decode_members(
    archive: zipfile.ZipFile, images: Sequence[str], masked: bool, indices: Sequence[int]
) -> Iterable[np.ndarray]:
    for index in indices:
        try:
            encoded = np.frombuffer(archive.read(images[index]), np.uint8)
            image = cv2.imdecode(encoded, cv2.IMREAD_UNCHANGED if masked else cv2.IMREAD_COLOR)
        except (KeyError, zipfile.BadZipFile, cv2.error):
            image = None
        if image is None:
            raise InputError(f"{images[index]!r} in {archive.filename} is unreadable.")
        conversion = cv2.COLOR_BGRA2RGBA if image.shape[-1] == 4 else cv2.COLOR_BGR2RGB
        yield cv2.cvtColor(image, conversion)


def _compute_probabilities(tracks: Sequence[Track], video_share: float) -> np.ndarray:
    """Returns probabilities, damped so that no crowded scene or large source dominates."""
    scene_counts = collections.Counter(track.scene for track in tracks)
    lengths = np.array([len(track.usable) for track in tracks])
    weights = np.array([scene_counts[track.scene] for track in tracks]) ** -0.6
    weights *= lengths.clip(1, 20) ** 0.4 * [track.weight for track in tracks]
    sources = np.array([track.source for track in tracks])
    for source in np.unique(sources):
        in_source = sources == source
        weights[in_source] *= _SOURCE_WEIGHTS.get(source, 1) / weights[in_source].sum() ** 0.55
    is_video = lengths > 1
    if is_video.any() and not is_video.all():
        weights[is_video] *= video_share / weights[is_video].sum()
        weights[~is_video] *= (1 - video_share) / weights[~is_video].sum()
    return weights / weights.sum()

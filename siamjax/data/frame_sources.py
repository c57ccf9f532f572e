"""The storage of a sequence's frames. Nothing is listed or opened until frames are requested.

`read(indices, length)` yields uint8 RGB frames [H, W, 3], where `length` is the annotation's frame
count. `list_files(length)` returns the files that they are read from.
"""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import numpy as np

from siamjax.errors import InputError
from siamjax.io.contrast import ContrastMapper
from siamjax.io.images import decode_image, list_images, read_image, sort_frame_names
from siamjax.io.video_reader import Video, read_video

type Frames = Generator[np.ndarray]


class FrameCountError(Exception):
    """The source has `args[0]` frames, which differs from the annotation's count."""


@dataclass(frozen=True, slots=True)
class VideoFile:
    """A video, always decoded from its start because seeking is not frame-accurate.

    Attributes:
        is_partial: the annotation has frame indices, and so may end before the video does.
    """

    path: Path
    is_partial: bool = False

    def list_files(self, length: int) -> list[Path]:
        return [self.path]

    def read(self, indices: Sequence[int], length: int) -> Frames:
        last_uses, max_index = {index: i for i, index in enumerate(indices)}, max(indices)
        buffered: dict[int, np.ndarray] = {}  # Holds one frame at most if the indices ascend.
        position = count = 0
        with read_video(self.path) as video:
            # An annotation covers either the declared frames or only those that decode.
            has_all_frames = self.is_partial or video.length == length
            frames = _fill_missing_frames(video) if has_all_frames else video
            for count, frame in enumerate(frames, start=1):
                if count - 1 in last_uses:
                    buffered[count - 1] = frame
                while position < len(indices) and (index := indices[position]) in buffered:
                    yield buffered.pop(index) if last_uses[index] == position else buffered[index]
                    position += 1
                if max_index < count and (count < length or self.is_partial):
                    return
        if count != length:
            raise FrameCountError(count)


class _ImageSource:
    """A source with one file per frame."""

    __slots__ = ()

    def list_files(self, length: int) -> list[Path]:
        raise NotImplementedError

    def read(self, indices: Sequence[int], length: int) -> Frames:
        files, mapper = self.list_files(length), ContrastMapper()
        return (mapper.map_frame(read_image(files[index])) for index in indices)


@dataclass(frozen=True, slots=True)
class ImageDirectory(_ImageSource):
    """A directory's images in natural order.

    Attributes:
        first: the number in the first annotated file's name, if only a range is annotated.
        is_partial: as in `VideoFile`.
    """

    path: Path
    first: int | None = None
    is_partial: bool = False

    def list_files(self, length: int) -> list[Path]:
        files = list_images(self.path)
        if len(files) != length and self.first is not None:
            numbers = range(self.first, self.first + length)
            files = [path for path in files if path.stem.isdecimal() and int(path.stem) in numbers]
        if self.is_partial:
            files = files[:length]
        if len(files) != length:
            raise FrameCountError(len(files))
        return files


@dataclass(frozen=True, slots=True)
class ImageFiles(_ImageSource):
    """Images that the annotation lists by `names`, relative to `path`."""

    path: Path
    names: tuple[str, ...]

    def list_files(self, length: int) -> list[Path]:
        if len(self.names) != length:
            raise FrameCountError(len(self.names))
        return [self.path / name for name in self.names]


@dataclass(frozen=True, slots=True)
class ImageZip:
    """A zip archive of images in natural order, read without extraction."""

    path: Path

    def list_files(self, length: int) -> list[Path]:
        return [self.path]

    def list_names(self) -> list[str]:
        """Returns the images' names within the archive."""
        with self._open_archive() as archive:
            return sort_frame_names(archive.namelist())

    def read(self, indices: Sequence[int], length: int) -> Frames:
        if len(names := self.list_names()) != length:
            raise FrameCountError(len(names))
        mapper = ContrastMapper()
        with self._open_archive() as archive:
            for name in (names[index] for index in indices):
                try:
                    buffer = np.frombuffer(archive.read(name), np.uint8)
                except BadZipFile:
                    raise InputError(f"{name!r} in {self.path} is damaged.") from None
                yield mapper.map_frame(decode_image(buffer, f"{self.path}/{name}"))

    def _open_archive(self) -> ZipFile:
        try:
            return ZipFile(self.path)
        except (BadZipFile, OSError) as error:
            raise InputError(f"Cannot read the zip archive {self.path}: {error}.") from None


type FrameSource = VideoFile | ImageDirectory | ImageFiles | ImageZip


def _fill_missing_frames(video: Video) -> Iterator[np.ndarray]:
    """Repeats the frame before each gap, so that positions equal frame numbers."""
    previous, count = video.first, 0
    for frame in video:
        yield from [previous] * (video.index - count) + [frame]
        previous, count = frame, video.index + 1

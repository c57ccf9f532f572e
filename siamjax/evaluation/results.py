"""Writes and reads result files, in each benchmark's format and under each toolkit's names."""

import functools
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from siamjax.data.layouts.common import find_paths, find_subdirectory, is_box_file
from siamjax.data.regions import Code, read_regions
from siamjax.data.splits import normalize_sequence_name
from siamjax.errors import InputError
from siamjax.evaluation.protocols import Protocol
from siamjax.evaluation.runs import Run, Trajectory
from siamjax.io.box_files import get_only_track, read_tracks
from siamjax.io.text_files import parse_numbers, read_text, read_values


class MissingResultError(InputError):
    """A tracker's directory has no file for a run."""


def get_result_paths(protocol: Protocol, run: Run) -> dict[str, Path]:
    """Returns a run's relative paths by content: `regions`, then any `confidences` or `seconds`."""
    check_file_name(name := run.sequence.name)
    path = Path(protocol.subdirectory, name if run.suffix else "", f"{name}{run.suffix}.txt")
    paths = {"regions": path}
    if protocol.uses_confidences:
        paths["confidences"] = _get_confidence_path(path)
    if protocol.split.name == "got10k-test":
        paths["seconds"] = Path("times", f"{path.stem}_time.txt")
    return paths


def check_file_name(name: str) -> None:
    """Raises InputError unless `name` is a single path component."""
    if name in ("", ".", "..") or re.search(r"[/\\\0]", name):
        raise InputError(f"name={name!r} is not a valid file name; expected one without slashes.")


def format_result(protocol: Protocol, run: Run, result: Trajectory) -> dict[Path, str]:
    """Returns the text of each of a run's files, by path relative to the tracker's directory."""
    paths, origin = get_result_paths(protocol, run), protocol.split.origin
    files = {paths["regions"]: format_rows([_translate(r, origin) for r in result.regions])}
    if "confidences" in paths and result.confidences is not None:
        rows = ("\n" if np.isnan(value) else f"{value:.6f}\n" for value in result.confidences)
        files[paths["confidences"]] = "".join(rows)
    if "seconds" in paths and result.seconds is not None:
        files[paths["seconds"]] = format_rows(result.seconds[:, None], 6)
    return files


def format_rows(rows: np.ndarray | list, decimals: int = 4) -> str:
    """Formats each row as a line of comma-separated numbers, and each `Code` as an integer."""
    return "".join(
        f"{row:d}\n"
        if isinstance(row, Code)
        else ",".join(f"{value:.{decimals}f}" for value in row.tolist()) + "\n"
        for row in rows
    )


class ResultDirectory:
    """One tracker's result files, written by any toolkit."""

    def __init__(self, path: Path, protocol: Protocol) -> None:
        self.path, self._protocol = find_subdirectory(path, protocol.subdirectory), protocol
        self._read_tracks = functools.lru_cache(1)(read_tracks)  # One file has many targets.
        self._paths_by_name: dict[str, list[Path]] = defaultdict(list)
        for item in find_paths(self.path, "*"):
            if item.is_dir() or is_box_file(item):
                name = item.name if item.is_dir() else item.stem
                self._paths_by_name[normalize_sequence_name(name)].append(item)

    def find_files(self, run: Run) -> list[Path]:
        """Returns a run's file for each repetition: the sequence's own, or else its video's."""
        sequence = run.sequence
        return self._find_files(sequence.name, run) or self._find_files(sequence.video_name, run)

    def read(self, run: Run) -> list[Trajectory]:
        """Returns a trajectory for each repetition of a run, with 0-based regions."""
        if paths := self.find_files(run):
            return [self._read_file(run, path, repetition) for repetition, path in enumerate(paths)]
        expected = get_result_paths(self._protocol, run)["regions"]
        raise MissingResultError(
            f"{self.path} has no {expected.relative_to(self._protocol.subdirectory)}."
        )

    def _find_files(self, name: str, run: Run) -> list[Path]:
        items = self._paths_by_name.get(normalize_sequence_name(name), [])
        items = [item for item in items if name in (item.name, item.stem)] or items
        files = [item for item in items if not item.is_dir() and not run.suffix]
        if len(files) > 1:
            raise InputError(f"Found both {files[0]} and {files[1]}; expected one for {name}.")
        suffix = r"_\d{3}" if run.suffix in ("", "_001") else re.escape(run.suffix)
        nested_files = {
            path.stem: path  # A `.txt` sorts after, and so replaces, a `.bin` of the same run.
            for directory in filter(Path.is_dir, items)
            for path in find_paths(directory, "*")
            if re.fullmatch(rf"{re.escape(directory.name)}{suffix}\.(txt|bin)", path.name)
        }
        return files or list(nested_files.values())

    def _read_file(self, run: Run, path: Path, repetition: int) -> Trajectory:
        if not self._protocol.uses_codes:
            frames, boxes = self._read_boxes(run, path)
            return Trajectory(frames, boxes, seconds=self._read_seconds(run, path, repetition))
        regions = [
            _translate(region, -self._protocol.split.origin) for region in read_regions(path)
        ]
        _check_length(run, path, len(regions))
        confidences = _read_confidences(run, path) if self._protocol.uses_confidences else None
        return Trajectory(run.frames, regions, confidences)

    def _read_boxes(self, run: Run, path: Path) -> tuple[range, np.ndarray]:
        """Returns the frames that a file covers and their 0-based boxes [N, 4]."""
        sequence, split, tracks = run.sequence, self._protocol.split, self._read_tracks(path)
        if sequence.target and (len(tracks) > 1 or not self._find_files(sequence.name, run)):
            if sequence.target not in tracks:
                raise InputError(f"{path} has no rows with target={sequence.target}.")
            track = tracks[sequence.target]
        else:
            track = get_only_track(path, tracks)
        # Boxes with visible=0 are scored, as in the files that `evaluate` writes.
        is_complete = track.is_track_output and not sequence.valid[track.frames[-1] + 1 :].any()
        min_length = len(sequence) if is_complete or track.omits_lost_frames else 0
        boxes = track.to_dense(split.origin, min_length, keep_lost=True)
        if getattr(sequence.frame_source, "is_partial", False):
            boxes = boxes[: len(sequence)]  # The annotation may end before the video does.
        boxes = _translate(boxes, -split.origin)

        extra_count = len(boxes) - len(run.frames)
        if split.withheld and len(sequence) == 1:  # Without frames, the length is unknown.
            return range(len(boxes)), boxes
        if track.is_track_output and len(boxes) == len(sequence):
            return run.frames, boxes[run.frames]
        if extra_count == sequence.start and not run.suffix:  # got10k starts Tiger1 on frame 0.
            return range(len(sequence)), boxes
        if extra_count == -1 and sequence.name in ("Board", "Twinnings") and not sequence.valid[-1]:
            return run.frames, np.concatenate([boxes, boxes[-1:]])
        if extra_count > 0 and (sequence.name, len(sequence)) == ("monkey-17", 2260):
            return run.frames, boxes[:-extra_count]  # LaSOT has shortened this sequence.
        _check_length(run, path, len(boxes))
        return run.frames, boxes

    def _read_seconds(self, run: Run, path: Path, repetition: int) -> np.ndarray | None:
        """Reads GOT-10k's time file, which has a row per frame and a column per repetition."""
        if self._protocol.split.name != "got10k-test":
            return None
        name, column_count = f"{run.sequence.name}_time.txt", len(self.find_files(run))
        times = next(filter(Path.is_file, (path.with_name(name), self.path / "times" / name)), None)
        return None if times is None else read_values(times)[repetition::column_count]


def _translate(region: Any, offset: int) -> Any:
    """Adds `offset` to each coordinate of a region, or of boxes [N, 4]."""
    if not isinstance(region, np.ndarray):
        return region
    return region + ((offset, offset, 0, 0) if region.shape[-1] == 4 else offset)


def _get_confidence_path(result_path: Path) -> Path:
    return result_path.with_name(f"{result_path.stem}_confidence.value")


def _read_confidences(run: Run, result_path: Path) -> np.ndarray:
    path, length = _get_confidence_path(result_path), len(run.frames)
    lines = read_text(path).splitlines()
    # A blank line is a frame without a confidence, unless it follows the last frame.
    lines = lines[:length] + [line for line in lines[length:] if line.strip()]
    _check_length(run, path, len(lines))
    rows = [parse_numbers(path, n, [line.strip() or "nan"]) for n, line in enumerate(lines, 1)]
    return np.concatenate(rows)


def _check_length(run: Run, path: Path, row_count: int) -> None:
    if row_count != len(run.frames):
        raise InputError(
            f"{path} has {row_count} rows; expected {len(run.frames)}, one per frame of "
            f"{run.sequence.name}."
        )

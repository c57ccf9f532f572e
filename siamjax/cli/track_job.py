"""The steps of `siamjax track`: validate, select, track backward, track forward, summarize."""

import contextlib
import dataclasses
import functools
import shlex
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import siamjax
from siamjax.cli import common, process, selection, track_runner
from siamjax.cli.target_parser import Keyframe, Target, group_keyframes
from siamjax.cli.track_summary import TrackSummary
from siamjax.cli.track_writer import TrackOutputs, write_masks, write_tracks
from siamjax.cli.window import Player, open_window
from siamjax.errors import InputError
from siamjax.io.box_files import Track, read_tracks
from siamjax.io.positions import Position
from siamjax.io.urls import get_url_scheme
from siamjax.io.video_reader import Video, read_video
from siamjax.io.video_writer import check_video_format
from siamjax.tracking import Stream, Tracker
from siamjax.tracking.runtime.segmentation import require_masks


@dataclasses.dataclass(frozen=True)
class TrackJob:
    """One run of `track`. The attributes are the command's flags."""

    source: str | int
    model_directory: Path
    outputs: TrackOutputs
    start: Position = 0
    end: Position | None = None
    select: bool = False
    backward: bool = False
    live: bool | None = None
    show: bool = False

    def run(self, keyframes: Sequence[Keyframe], inputs: Iterable[Path], overwrite: bool) -> None:
        """Validates, tracks and writes the outputs, which may not be among `inputs`."""
        stream = None
        if self.live or isinstance(self.source, int) or get_url_scheme(self.source):
            # The target would move away from its box if compilation followed the first frame.
            stream = self._create_stream(len(group_keyframes(keyframes)))
        with contextlib.ExitStack() as stack:
            video = stack.enter_context(read_video(self.source, self.start, self.live))
            if self.backward and not video.is_seekable:
                raise InputError(f"{video.name} can be read only once; --backward expects a file.")
            stack.enter_context(self.outputs.lock_paths([*video.files, *inputs], overwrite))
            if self.outputs.video_path:
                check_video_format(self.outputs.video_path, video.first.shape)
            earlier_rows = stack.enter_context(track_runner.RowStore())
            with self._reopen_video(video) as seeker:
                if self.select:
                    keyframes = self._select_keyframes(seeker, keyframes, video.index)
                targets = group_keyframes(keyframes)
                start = video.index
                if not video.is_seekable:  # It estimates times, and may have dropped that frame.
                    start = min(start, video.find_frame(self.start))
                targets = track_runner.resolve_targets(seeker, targets, start, self.end)
                end = self.end
                if end is not None and seeker.is_seekable:
                    end = seeker.find_frame(end)
                stream, player = stream or self._create_stream(len(targets)), None
                if self.show:
                    root = stack.enter_context(open_window("--show", "tracking (Esc stops)"))
                    player = Player(root, video.first.shape)
                if self.backward:
                    self._track_backward(seeker, targets, video.index, earlier_rows)
            self._track_forward(stream, video, targets, end, earlier_rows, player)

    @functools.cached_property
    def _tracker(self) -> Tracker:
        tracker = siamjax.load(self.model_directory)
        if self.outputs.mask_directory:
            require_masks(tracker)
        return tracker

    def _create_stream(self, target_count: int) -> Stream:
        return common.create_stream(self._tracker, target_count)

    @contextlib.contextmanager
    def _reopen_video(self, video: Video) -> Iterator[Video]:
        """Yields a second reader, so that seeking does not affect `video`'s contrast mapping."""
        if not video.is_seekable:
            yield video
            return
        seeker = read_video(self.source, live=False)
        try:
            yield seeker
        finally:
            with warnings.catch_warnings(action="ignore"):  # `video` reports any damage.
                seeker.close()

    def _select_keyframes(
        self, video: Video, keyframes: Sequence[Keyframe], start: int
    ) -> list[Keyframe]:
        _ = self._tracker  # An invalid model is reported before the user selects anything.
        earlier: dict[int, Track] = {}
        if video.is_seekable and (path := self.outputs.csv_path) and path.is_file():
            with contextlib.suppress(InputError, ValueError):  # It is empty, or not from `track`.
                earlier = {int(target): track for target, track in read_tracks(path).items()}
        video.seek(start)
        initial = keyframes or selection.recover_keyframes(earlier)
        selected = selection.select_keyframes(video, initial, earlier)
        flags = [shlex.quote(f"--box={keyframe}") for keyframe in selected]
        if selected[: len(keyframes)] != keyframes:
            process.log_message(f"Replaced the given boxes with {' '.join(flags)}")
        elif added := flags[len(keyframes) :]:
            process.log_message(f"Selected {' '.join(added)}")
        return selected

    def _track_backward(
        self, video: Video, targets: Sequence[Target], start: int, store: track_runner.RowStore
    ) -> None:
        directory, stream = self.outputs.mask_directory, self._create_stream(len(targets))
        steps = track_runner.track_backward(stream, video, targets, start, bool(directory))
        last = max(video.find_frame(target[0].position or 0) for target in targets)
        for rows in common.show_progress(steps, last - start + 1):
            store.add_rows(rows)
            if directory:
                write_masks(directory, rows)

    def _track_forward(
        self,
        stream: Stream,
        video: Video,
        targets: Sequence[Target],
        end: Position | None,
        earlier_rows: track_runner.RowStore,
        player: Player | None,
    ) -> None:
        names = [target[0].name for target in targets]
        stops = [video.length, end + 1 if isinstance(end, int) else None]
        total = min((stop - video.index for stop in stops if stop), default=None)
        tracked = track_runner.track_forward(
            stream, video, targets, end, bool(self.outputs.mask_directory)
        )
        if self.backward:
            tracked = (
                (
                    frame,
                    sorted(rows + earlier_rows.get_rows(video.index), key=lambda r: r.target_index),
                )
                for frame, rows in tracked
            )
        summary, is_finished = TrackSummary(names, video.is_live), False
        steps = write_tracks(tracked, video, names, self.outputs, draw=self.show)
        # A progress bar would interleave with rows that are printed to the terminal.
        is_hidden = self.outputs.csv_path is None and sys.stdout.isatty()
        try:
            with contextlib.closing(steps):
                for frame, rows in common.show_progress(steps, total, is_hidden):
                    summary.add_frame(video.index, rows)
                    if player:
                        player.play_frame(frame, None if video.is_live else video.seconds)
                        if player.is_closed:
                            break
            is_finished = True
        finally:
            if is_finished or video.is_live:  # An interrupt is the normal end of a live source.
                for message in summary.format_messages():
                    process.log_message(message)

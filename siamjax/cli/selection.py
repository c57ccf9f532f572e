"""The window of `--select`: scrubs through a video, shows earlier rows, and takes dragged boxes."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from siamjax.cli.target_parser import Box, Keyframe, group_keyframes, parse_keyframe
from siamjax.cli.window import FrameView, open_window
from siamjax.errors import InputError
from siamjax.io.box_files import Track
from siamjax.io.drawing import TrackRow, draw_rows, get_target_color
from siamjax.io.video_reader import Video

_INSTRUCTIONS = (
    "Drag: set the target's box   Click: choose a target   Arrows: step (Shift: 10)\n"
    "Enter: track   Delete: end the target here   Backspace: undo   Esc: cancel"
)
_STEP_KEYS = {"<Left>": -1, "<Right>": 1, "<Shift-Left>": -10, "<Shift-Right>": 10}
_MIN_DRAG_SIZE = 3  # Screen pixels; a smaller drag is treated as a click.


def select_keyframes(
    video: Video, keyframes: Sequence[Keyframe] = (), earlier: Mapping[int, Track] | None = None
) -> list[Keyframe]:
    """Shows `video` from its current frame, and returns `keyframes` with the user's changes.

    Args:
        earlier: an earlier run's tracks by target index, which are drawn.

    Raises:
        InputError: no window can be opened, or the user cancels.
    """
    with open_window("--select", "select targets") as root:
        return _SelectionWindow(root, video, keyframes, earlier or {}).run_event_loop()


def recover_keyframes(tracks: Mapping[int, Track]) -> list[Keyframe]:
    """Returns the keyframes that produced `tracks`: a given box is a row with a score of 1."""
    frames = np.unique([frame for track in tracks.values() for frame in track.frames])
    keyframes = []
    for _, track in sorted(tracks.items()):
        # The tracker's own score may round to 1, on the frames that follow.
        is_given = np.diff(track.scores == 1, prepend=False) & (track.scores == 1)
        rows = np.flatnonzero(is_given).tolist() or [0]
        for row in rows if track.name else rows[:1]:
            box = tuple(track.boxes[row].tolist())
            keyframes.append(Keyframe(box, int(track.frames[row]), track.name))
        # A target ended where the file's next frame has no row for it.
        is_last = np.diff(frames.searchsorted(track.frames), append=len(frames)) > 1
        if track.name:
            keyframes += [Keyframe(None, i, track.name) for i in track.frames[is_last].tolist()]
    return keyframes


class _SelectionWindow:
    def __init__(
        self, root: Any, video: Video, keyframes: Sequence[Keyframe], earlier: Mapping[int, Track]
    ) -> None:
        import tkinter
        from tkinter import ttk

        self._root, self._video, self._earlier, self._start = root, video, earlier, video.index
        # The keyframes after each edit. The given ones can be undone too, one at a time.
        self._history = [list(keyframes[:count]) for count in range(len(keyframes) + 1)]
        self._anchor: tuple[int, int] | None = None  # The start of the current drag.
        self._is_accepted = False

        self._view = FrameView(root, video.first.shape)
        self._canvas = canvas = self._view.canvas
        canvas.configure(cursor="crosshair")
        self._scale = np.divide(self._view.size, video.first.shape[1::-1])
        self._rectangle = canvas.create_rectangle(0, 0, 0, 0, width=2, state="hidden")
        last_index = max(self._start + 1, (video.length or 0) - 1)
        self._slider = tkinter.Scale(
            root, from_=self._start, to=last_index, orient="horizontal", showvalue=False
        )
        if video.is_seekable:
            self._slider.configure(command=self._seek_slider)
            self._slider.pack(fill="x")
        controls = tkinter.Frame(root)
        controls.pack(fill="x", padx=6, pady=3)
        tkinter.Label(controls, text="Target (empty: a new one)").pack(side="left")
        self._choice = ttk.Combobox(controls, width=18)
        self._choice.pack(side="left", padx=6)
        self._status = tkinter.Label(controls)
        self._status.pack(side="right")
        tkinter.Label(root, text=_INSTRUCTIONS, pady=3).pack()
        if earlier and keyframes:
            self._choice.set(self._get_labels()[0])

        canvas.bind("<ButtonPress-1>", self._start_drag)
        canvas.bind("<B1-Motion>", self._update_drag)
        canvas.bind("<ButtonRelease-1>", self._finish_drag)
        canvas.bind("<BackSpace>", self._undo_edit)
        canvas.bind("<Delete>", lambda _: self._add_keyframe(None))
        for key, step in _STEP_KEYS.items():
            canvas.bind(key, lambda _, step=step: self._slider.set(self._slider.get() + step))  # type: ignore[misc]
        for key in ("<Return>", "<KP_Enter>"):
            canvas.bind(key, self._accept_keyframes)
            self._choice.bind(key, lambda _: canvas.focus_set())
        for widget, event in (self._choice, "<<ComboboxSelected>>"), (self._slider, "<Button-1>"):
            widget.bind(event, lambda _: canvas.focus_set())
        root.bind("<Escape>", lambda _: root.quit())
        root.protocol("WM_DELETE_WINDOW", root.quit)

    def run_event_loop(self) -> list[Keyframe]:
        self._draw_frame()
        self._canvas.focus_force()
        self._poll_signals()
        self._root.mainloop()
        if not self._is_accepted:
            raise InputError("The selection was canceled; drag a box and press Enter to track.")
        return self._history[-1]

    def _poll_signals(self) -> None:
        # Python handles SIGINT only while it runs a callback, and Tk blocks between events.
        self._root.after(100, self._poll_signals)

    def _get_labels(self) -> list[str]:
        """Returns a unique label per target: its name, or else its index."""
        names = [target[0].name for target in group_keyframes(self._history[-1])]
        return [
            name or next(t for n in itertools.count() if (t := f"{index}{'_' * n}") not in names)
            for index, name in enumerate(names)
        ]

    def _get_frame_index(self, keyframe: Keyframe) -> int:
        position = keyframe.position
        return self._start if position is None else self._video.find_frame(position)

    def _get_rows(self) -> list[TrackRow]:
        """Returns the current frame's rows: its keyframes, and otherwise the earlier results."""
        index, rows = self._video.index, {}
        for i, track in self._earlier.items():
            for row in np.flatnonzero((track.frames == index) & ~np.isnan(track.boxes[:, 0])):
                box = tuple(track.boxes[row])
                rows[i] = TrackRow(index, i, box, track.scores[row], track.visible[row])
        for i, target in enumerate(group_keyframes(self._history[-1])):
            for keyframe in target:
                if keyframe.box and self._get_frame_index(keyframe) == index:
                    rows[i] = TrackRow(index, i, keyframe.box, 1.0, True)
        return list(rows.values())

    def _draw_frame(self, note: str = "") -> None:
        video, labels = self._video, self._get_labels()
        names = {i: track.name for i, track in self._earlier.items()} | dict(enumerate(labels))
        self._view.show_frame(draw_rows(video.first, self._get_rows(), names))
        self._choice.configure(values=["", *labels])
        self._status.configure(text=note or f"frame {video.index}, {video.seconds:.2f} s")

    def _seek_slider(self, _: str) -> None:
        if (index := int(self._slider.get())) == self._video.index:
            return
        try:
            self._slider.configure(to=len(self._video.timestamps) - 1)  # `length` is an estimate.
            self._video.seek(min(index, len(self._video.timestamps) - 1))
        except InputError as error:
            self._status.configure(text=str(error))
        else:
            self._draw_frame()

    def _add_keyframe(self, box: Box | None) -> None:
        """Sets the chosen target's keyframe on the current frame, or adds a target."""
        label, index, targets = (
            self._choice.get(),
            self._video.index,
            group_keyframes(self._history[-1]),
        )
        position = None if box and index == self._start else index
        try:
            added = parse_keyframe(str(Keyframe(box, position, label.strip())))
        except InputError:
            self._draw_frame("Choose a target, or type a printable name.")
            return
        labels = self._get_labels()
        if added.name in labels:
            # Only a name links keyframes, so an unnamed target takes its label as its name.
            target = targets[labels.index(added.name)]
            kept = (k for k in target if not box or self._get_frame_index(k) != index)
            target[:] = [*(dataclasses.replace(k, name=added.name) for k in kept), added]
        elif box:
            targets.append([added])
        else:
            self._draw_frame(f"There is no target {label!r}.")
            return
        self._history.append(list(itertools.chain(*targets)))
        self._draw_frame("" if box else f"{added.name} ends on frame {index}")

    def _clamp_position(self, event: Any) -> tuple[int, int]:
        width, height = self._view.size
        return min(max(event.x, 0), width), min(max(event.y, 0), height)

    def _start_drag(self, event: Any) -> None:
        self._canvas.focus_set()
        self._anchor, labels = self._clamp_position(event), self._get_labels()
        target_index = [*labels, self._choice.get()].index(self._choice.get())
        color = "#" + bytes(get_target_color(target_index)).hex()
        self._canvas.itemconfigure(self._rectangle, outline=color, state="normal")
        self._update_drag(event)

    def _update_drag(self, event: Any) -> None:
        if self._anchor:
            self._canvas.coords(self._rectangle, *self._anchor, *self._clamp_position(event))

    def _finish_drag(self, event: Any) -> None:
        if not self._anchor:
            return
        corners = np.sort([self._anchor, self._clamp_position(event)], axis=0)
        self._anchor = None
        self._canvas.itemconfigure(self._rectangle, state="hidden")
        low, high = np.round(corners / self._scale, 1)
        if (corners[1] - corners[0]).min() >= _MIN_DRAG_SIZE:
            self._add_keyframe(tuple(np.concatenate([low, high - low]).round(1).tolist()))
        else:
            self._choose_target(*low)

    def _choose_target(self, x: float, y: float) -> None:
        """Chooses the smallest box that contains the point, or else a new target."""
        labels, hits = self._get_labels(), []
        for row in self._get_rows():
            left, top, width, height = row.box
            if row.target_index < len(labels) and 0 <= x - left <= width and 0 <= y - top <= height:
                hits.append((width * height, labels[row.target_index]))
        self._choice.set(min(hits)[1] if hits else "")

    def _undo_edit(self, _: Any) -> None:
        if len(self._history) > 1:
            self._history.pop()
            self._draw_frame()

    def _accept_keyframes(self, _: Any) -> None:
        if self._history[-1] and not self._anchor:
            self._is_accepted = True
            self._root.quit()

"""Maps low-contrast and high-bit-depth video to the 8-bit range that the networks expect."""

import cv2
import numpy as np

type Interval = tuple[float, float]  # Lowest and highest pixel value.

# Spans of an 8-bit frame's values, in levels.
_MIN_SPAN = 4  # Below this a frame is blank: stretching would amplify only noise.
_NORMAL_SPAN = 64  # A video that starts with at least this span is never modified.
_RECOVERED_SPAN = 128  # Ends stretching, as after a fade-in. The gap provides hysteresis.
_RECOVERED_FRAME_COUNT = 10  # More than a flash lasts.

# An overlay, such as a clock, lies in the top or bottom margin and covers little of the frame.
_MARGIN_FRACTION, _MAX_OVERLAY_FRACTION = 0.2, 0.06

# Thresholds on the IoU between the mapped interval and the one that fits the current frame.
_RESET_IOU, _HOLD_IOU = 0.15, 0.5
_ADAPTATION_RATE = 0.2  # Per frame, between those thresholds.


class ContrastMapper:
    """Converts the frames of one video, in order, to uint8 with a usable contrast.

    8-bit video of normal contrast is returned as is, and only its first frame is examined. Other
    video is mapped linearly from an interval that stays constant while it fits the frames.

    >>> mapper = ContrastMapper()
    >>> thermal = np.tile(np.arange(29_300, 29_800, dtype=np.uint16), (8, 1))
    >>> bool(np.ptp(mapper.map_frame(thermal)) > 200)
    True
    """

    def __init__(self) -> None:
        self._interval: Interval | None = None
        self._is_normal = False
        self._recovered_count = 0

    def map_frame(self, frame: np.ndarray) -> np.ndarray:
        """Returns uint8 of the same shape as `frame`, [H, W] or [H, W, 3] of any real dtype."""
        is_8_bit = frame.dtype == np.uint8
        if is_8_bit and self._is_normal:
            return frame
        if frame.dtype not in (np.uint8, np.uint16):
            frame = np.nan_to_num(frame.astype(np.float32), posinf=0, neginf=0)
        filtered = cv2.medianBlur(frame, 3)  # Removes hot pixels and dead rows.
        if is_8_bit:
            filtered = _crop_overlay(filtered)
        low, high = float(filtered.min()), float(filtered.max())
        if is_8_bit and high - low >= (_RECOVERED_SPAN if self._interval else _NORMAL_SPAN):
            self._recovered_count += 1
            self._is_normal = not self._interval or self._recovered_count >= _RECOVERED_FRAME_COUNT
            return frame
        self._recovered_count = 0
        if high - low >= _MIN_SPAN if is_8_bit else high > low:
            self._update_interval(filtered, low, high)
        elif is_8_bit and not self._interval:
            return frame
        low, high = self._interval or (0, _get_full_scale(high))
        gain = 255 / (high - low)
        return cv2.addWeighted(frame, gain, frame, 0, -gain * low, dtype=cv2.CV_8U)

    def _update_interval(self, frame: np.ndarray, low: float, high: float) -> None:
        stride = max(1, min(frame.shape[:2]) // 128)
        bulk_low, bulk_high = np.percentile(frame[::stride, ::stride], [0.5, 99.5]).tolist()
        # A small extreme region, such as the sun, saturates instead of flattening the scene.
        if limit := bulk_high - bulk_low:
            low, high = max(low, bulk_low - limit), min(high, bulk_high + limit)
        full_scale, margin = _get_full_scale(high), 0.05 * (high - low)
        is_well_exposed = low >= 0 and high - low >= full_scale / 2
        low, high = (0, full_scale) if is_well_exposed else (low - margin, high + margin)

        old_low, old_high = self._interval or (low, high)
        iou = (min(high, old_high) - max(low, old_low)) / (max(high, old_high) - min(low, old_low))
        is_stable = iou >= _HOLD_IOU and old_low <= bulk_low and bulk_high <= old_high
        rate = 0 if is_stable else 1 if iou < _RESET_IOU else _ADAPTATION_RATE
        self._interval = old_low + rate * (low - old_low), old_high + rate * (high - old_high)


def _crop_overlay(frame: np.ndarray) -> np.ndarray:
    """Returns an 8-bit frame without its margins if only a small part of them is bright."""
    margin = int(_MARGIN_FRACTION * len(frame))
    middle = frame[margin : len(frame) - margin]
    is_dark_scene = int(middle.min()) + _MIN_SPAN <= middle.max() < _NORMAL_SPAN
    is_overlay = is_dark_scene and 0 < np.mean(frame >= _NORMAL_SPAN) <= _MAX_OVERLAY_FRACTION
    return middle if is_overlay else frame


def _get_full_scale(value: float) -> int:
    """Returns the maximum of the smallest bit depth of 8, 10, 12, ... that represents `value`."""
    bit_count = max(8, int(value).bit_length())
    return 2 ** (bit_count + bit_count % 2) - 1

"""A synthetic scene with known boxes: three sprites that move over a panning background."""

from collections.abc import Iterator

import cv2
import numpy as np

from siamjax.geometry.boxes import cxcywh_to_xywh

WIDTH, HEIGHT, FPS = 640, 360, 30
SHAPE = (HEIGHT, WIDTH, 3)

_PAN_DISTANCE = 200  # Pixels.
_SPRITE_SIZE = 96  # Pixels.


def play_scene(length: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields `length` uint8 RGB frames [360, 640, 3], each with its `xywh` boxes [3, 4]."""
    background = _render_background(np.random.default_rng(0))
    sprites = _draw_ball(), _draw_kite(), _draw_robot()
    for index in range(length):
        seconds = index / FPS
        left = round(_PAN_DISTANCE * (1 - np.cos(0.6 * seconds)) / 2)
        frame, boxes = background[:, left : left + WIDTH].copy(), _compute_boxes(seconds)
        for sprite, box in zip(sprites, boxes, strict=True):
            _composite_sprite(frame, sprite, box)
        yield frame, boxes


def _compute_boxes(seconds: float) -> np.ndarray:
    """Returns the integer `xywh` boxes [3, 4] of the ball, the kite and the robot."""
    t = seconds
    ball = (320 - 240 * np.cos(0.6 * t), 235 - 80 * abs(np.sin(2 * t)), 48, 48)
    scale = 1 + 0.35 * np.sin(0.9 * t)
    kite = (330 + 200 * np.sin(0.9 * t), 70 + 18 * np.sin(2.3 * t), 44 * scale, 64 * scale)
    scale = 1.2 - 0.25 * np.cos(0.7 * t)
    robot = (330 + 220 * np.cos(0.55 * t), 300 + 3 * np.sin(9 * t), 42 * scale, 60 * scale)
    return cxcywh_to_xywh(np.array([ball, kite, robot])).round()


def _composite_sprite(frame: np.ndarray, sprite: np.ndarray, box: np.ndarray) -> None:
    """Resizes a premultiplied RGBA `sprite` to `box` and blends it into `frame` in place."""
    x, y, w, h = box.astype(int)
    resized = cv2.resize(sprite, (w, h), interpolation=cv2.INTER_AREA)
    region = frame[y : y + h, x : x + w]
    region[:] = (resized[..., :3] + region * (1 - resized[..., 3:] / 255)).clip(max=255)


def _render_background(rng: np.random.Generator) -> np.ndarray:
    size = (WIDTH + _PAN_DISTANCE, HEIGHT)

    def make_noise(cell: int) -> np.ndarray:
        coarse = rng.standard_normal((HEIGHT // cell + 2, size[0] // cell + 2))
        return cv2.resize(coarse, size, interpolation=cv2.INTER_CUBIC)[..., None]

    rows = np.arange(HEIGHT)[:, None, None]
    sky = np.array([95, 155, 225]) + rows * np.array([0.55, 0.35, 0.1])
    clouds = (0.5 * make_noise(70) + 0.15 * make_noise(18)).clip(0, 0.85)
    image = sky + clouds * (255 - sky)
    for horizon, color in ((165, (110, 135, 160)), (215, (80, 130, 90)), (265, (115, 160, 70))):
        ridge = horizon + 14 * make_noise(110)[:1] + 2 * make_noise(15)[:1]
        coverage = (rows - ridge).clip(0, 1)
        image += coverage * (np.array(color) + 6 * make_noise(30) + 4 * make_noise(4) - image)
    return image.clip(0, 255).astype(np.uint8)


def _make_empty_sprite() -> np.ndarray:
    return np.zeros((_SPRITE_SIZE, _SPRITE_SIZE, 4), np.uint8)


def _draw_ball() -> np.ndarray:
    sprite, center = _make_empty_sprite(), (_SPRITE_SIZE // 2, _SPRITE_SIZE // 2)
    for index, color in enumerate([(230, 50, 50), (250, 250, 245), (40, 80, 200)] * 2):
        cv2.ellipse(sprite, center, center, 15, 60 * index, 60 * index + 60, (*color, 255), -1)
    cv2.circle(sprite, center, 11, (250, 210, 40, 255), -1)
    return sprite


def _draw_kite() -> np.ndarray:
    sprite, center = _make_empty_sprite(), (48, 34)
    corners = [(48, 0), (95, 34), (48, 95), (0, 34)]
    colors = [(245, 130, 30), (120, 40, 160), (250, 215, 50), (210, 40, 90)]
    for index, color in enumerate(colors):
        panel = np.array([center, corners[index - 1], corners[index]], np.int32)
        cv2.fillConvexPoly(sprite, panel, (*color, 255))
    return sprite


def _draw_robot() -> np.ndarray:
    sprite, steel, dark = _make_empty_sprite(), (205, 210, 220), (45, 50, 65)
    parts = [
        ((22, 0), (73, 27), steel),  # Head
        ((30, 8), (42, 16), dark),  # Eyes
        ((53, 8), (65, 16), dark),
        ((0, 33), (95, 58), dark),  # Arms
        ((14, 29), (81, 70), (200, 70, 45)),  # Body
        ((32, 39), (63, 56), (250, 225, 120)),
        ((20, 71), (41, 95), steel),  # Legs
        ((54, 71), (75, 95), steel),
    ]
    for corner, opposite, color in parts:
        cv2.rectangle(sprite, corner, opposite, (*color, 255), -1)
    return sprite

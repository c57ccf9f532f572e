"""A constant-velocity motion model that estimates its own error. Leading axes are tracks."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from siamjax.geometry.boxes import xywh_to_cxcywh

MAX_DRIFT = 0.1  # The assumed drift of an undetected object, in box sides per frame.
_MIN_SPEED = 0.005  # In box sides per frame. Extrapolating less would only amplify noise.
_ERROR_RATE = 0.3  # Of the running mean of the prediction error.
_SIZE_SIGMA = 0.35  # Of the logarithm of the longer side, which survives a rotation.
# An object may also stop or bounce: multiples of the velocity, and their prior weights.
_MODES = (1.0, 1.0), (0.0, 0.3), (-1.0, 0.15)


class Track(NamedTuple):
    """The motion of one object, in frame pixels and frames.

    Attributes:
      box: [..., 4] `xywh`, detected on the current frame or predicted for it.
      velocity: [..., 2].
      error: [...], the running mean distance between prediction and detection.
      age: [...], frames since the last detection.
      detection_count: [...], detections after the first; 0 while the velocity is unknown.
    """

    box: jax.Array
    velocity: jax.Array
    error: jax.Array
    age: jax.Array
    detection_count: jax.Array


def create_track(box: jax.Array) -> Track:
    """Returns a track at `box` [..., 4] with an unknown velocity."""
    zeros = jnp.zeros(box.shape[:-1])
    return Track(box, jnp.zeros_like(box[..., :2]), zeros, zeros, zeros)


def translate_box(box: jax.Array, shift: jax.Array) -> jax.Array:
    """Returns the `xywh` `box` [..., 4] moved by `shift` [..., 2]."""
    return box + jnp.concatenate([shift, jnp.zeros_like(shift)], -1)


def compute_distance(boxes: jax.Array, other: jax.Array) -> jax.Array:
    """Returns the distance between the centers of `xywh` boxes, in sides of `other`."""
    boxes, other = xywh_to_cxcywh(boxes), xywh_to_cxcywh(other)
    x, y = ((boxes[..., axis] - other[..., axis]) / other[..., axis + 2] for axis in (0, 1))
    return jnp.hypot(x, y)


def compute_offset(box: jax.Array, origin: jax.Array) -> jax.Array:
    """Returns [..., 2], from the center of the `xywh` box `origin` to that of `box`."""
    return xywh_to_cxcywh(box)[..., :2] - xywh_to_cxcywh(origin)[..., :2]


def compute_length(vector: jax.Array) -> jax.Array:
    """Returns the norm of `vector` [..., 2], with a finite gradient at zero."""
    return jnp.sqrt(jnp.square(vector).sum(-1) + 1e-12)


def predict_track(track: Track, frame_count: jax.Array, retention: jax.Array) -> Track:
    """Advances `track` by `frame_count`. An undetected one keeps `retention` of its velocity."""
    velocity = track.velocity * jnp.where(track.age > 0, retention, 1)[..., None]
    box = translate_box(track.box, frame_count * velocity)
    return track._replace(box=box, velocity=velocity, age=track.age + frame_count)


def correct_track(track: Track, box: jax.Array, rate: jax.Array) -> Track:
    """Moves `track` to the detected `box`, and its velocity by `rate` of the residual."""
    is_due, count = track.age > 0, track.detection_count
    residual = is_due[..., None] * compute_offset(box, track.box) / track.age.clip(1)[..., None]
    # An object that reappears far away has jumped, which says nothing about its velocity.
    is_jump = (track.age > 1) & (compute_length(compute_offset(box, track.box)) > get_gate(track))
    velocity = track.velocity + jnp.maximum(rate, 1 / (count + 1))[..., None] * residual
    error = track.error + _ERROR_RATE * (count > 0) * (compute_length(residual) - track.error)
    velocity = velocity * ~is_jump[..., None]
    return Track(box, velocity, error, jnp.zeros_like(track.age), count + is_due)


def get_gate(track: Track) -> jax.Array:
    """Returns [...], the distance from its prediction within which the object is expected."""
    sides = (0.7 + MAX_DRIFT * track.age).clip(max=2)
    return sides * _compute_side(track.box) + 2 * track.error


def compute_predictability(track: Track) -> jax.Array:
    """Returns [...] in 0..1: near 1 in steady motion, and near 0 under camera shake."""
    squared_speed = jnp.square(track.velocity).sum(-1)
    noise = 2 * track.error + _MIN_SPEED * _compute_side(track.box)
    return squared_speed / (squared_speed + jnp.square(noise))


def compute_likelihood(track: Track, boxes: jax.Array, noise: jax.Array) -> jax.Array:
    """Returns how well `boxes` [..., 4] continue `track`, in 0..1.

    `noise` is the standard deviation of a detected center, in box sides.
    """
    side, offset = _compute_side(track.box), compute_offset(boxes, track.box)
    certain = noise * side + track.error
    sigma = certain + side * (
        0.02 * (track.age - 1).clip(0, 25) + 0.2 * (track.detection_count == 0)
    )
    likelihood = jnp.zeros(())
    for factor, weight in _MODES:
        residual = offset + (1 - factor) * track.velocity
        # Student's t: its heavy tail still prefers the nearer track after a camera jerk.
        density = (1 + jnp.square(residual).sum(-1) / (4 * sigma**2)) ** -2
        likelihood = jnp.maximum(likelihood, weight * density)
    size_change = jnp.log(boxes[..., 2:].max(-1).clip(1e-3) / track.box[..., 2:].max(-1))
    return likelihood * certain / sigma * jnp.exp(-0.5 * jnp.square(size_change / _SIZE_SIGMA))


def _compute_side(box: jax.Array) -> jax.Array:
    return jnp.sqrt(box[..., 2:].prod(-1).clip(1e-3))

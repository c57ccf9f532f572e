"""An image of sampled training pairs, for inspecting labels."""

import operator
from collections.abc import Sequence

import cv2
import jax
import numpy as np

from siamjax.data.sampling.shard_loader import ShardLoader
from siamjax.training.learners.supervised import Supervised

_ROWS, _COLUMNS, _GAP = 6, 6, 6
_POSITIVE_COLOR, _NEGATIVE_COLOR = (0, 255, 0), (255, 0, 0)
_MASK_COLOR = 255, 255, 0


def draw_pair_preview(recipe: Supervised, data: Sequence[str]) -> np.ndarray:
    """Returns RGB [H, W, 3]: templates beside search crops; negative pairs have red boxes.

    A dynamic template is below the initial one, and a mask is outlined in yellow.
    """
    with ShardLoader(recipe.read_corpus(data), recipe.pool, recipe.seed) as loader:
        make_pairs = jax.jit(recipe.make_pairs, static_argnums=2)
        key = jax.random.key(recipe.seed)
        pairs = jax.device_get(make_pairs(key, loader.get_pool(0), _ROWS * _COLUMNS))
    tiles = []
    for index in range(_ROWS * _COLUMNS):
        pair = jax.tree.map(operator.itemgetter(index), pairs)
        search = _draw_box(
            pair.search, pair.box, _POSITIVE_COLOR if pair.present else _NEGATIVE_COLOR
        )
        if pair.masked:
            mask = (pair.mask > 0.5).astype(np.uint8)
            contours, _ = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
            cv2.drawContours(search, contours, -1, _MASK_COLOR)
        templates = (pair.template, pair.target_size), (pair.dynamic_template, pair.dynamic_size)
        template = np.vstack(
            [
                _draw_box(crop, np.r_[-size / 2, size] * len(crop), _POSITIVE_COLOR)
                for crop, size in templates
                if crop is not None
            ]
        )[: len(search)]
        template = np.pad(template, [(0, len(search) - len(template)), (0, 1), (0, 0)])
        tiles.append(np.pad(np.hstack([template, search]), [(0, _GAP), (0, _GAP), (0, 0)]))
    return np.vstack([np.hstack(tiles[row::_ROWS]) for row in range(_ROWS)])


def _draw_box(crop: np.ndarray, box: np.ndarray, color: tuple[int, int, int]) -> np.ndarray:
    """Returns `crop` as uint8 with `box`, `xywh` relative to the crop center, drawn on it."""
    corner = box[:2] + len(crop) / 2
    rectangle = np.r_[corner, box[2:]].round().astype(int).tolist()
    return cv2.rectangle(np.ascontiguousarray(crop.round(), np.uint8), rectangle, color)

"""Trains a mask head on a frozen SiamViT, and writes the model with that head.

    python scripts/train_mask_head.py ZIP... --model=siamvit-small --out=DIR --cache=DIR

Each ZIP has a `tracks.jsonl` and its images, whose alpha channel is the mask. Boxes are unaffected,
since no other weight changes. Features are computed once, so a CPU takes minutes.
"""

import collections
import dataclasses
import json
import zipfile
from pathlib import Path

import cv2
import jax
import numpy as np
import optax
from absl import app, flags, logging
from tqdm import trange

from siamjax.geometry.crops import crop_on_host
from siamjax.geometry.framing import scale_box
from siamjax.nn.backend import compiler_options
from siamjax.weights import manifest, store

MODEL = flags.DEFINE_string("model", "siamvit-small", "The frozen model.")
OUT = flags.DEFINE_string("out", None, "The model directory to write.", required=True)
CACHE = flags.DEFINE_string("cache", None, "A directory for this model's features.", required=True)
SAMPLES = flags.DEFINE_integer("samples", 1300, "The number of template and search pairs.")
STEPS = flags.DEFINE_integer("steps", 3000, "The number of optimizer steps.")

MASK_CELLS, MASK_ZOOM = 7, 1.7
BATCH_TOKENS, FEATURE_DROPOUT = 384, 0.15
# The head is less confident on video than on its training images. Chosen on YouTube-VIS clips.
LOGIT_OFFSET = 0.6
# Relative sampling rates, which favor accurate masks in natural scenes. Other sources have 1.
SOURCE_WEIGHTS = {"ecssd": 18, "caltech101": 12, "davis16val": 6, "coco": 2, "ccp": 2}


def read_sources(paths):
    """Returns the masked tracks by source, each with its archive."""
    sources = collections.defaultdict(list)
    for archive in map(zipfile.ZipFile, paths):
        for track in map(json.loads, archive.read("tracks.jsonl").splitlines()):
            if track["masked"]:
                sources[track["source"]].append((archive, track))
    return sources


def render_crop(rng, archive, track, get_region, size, flip):
    """Returns a rotated random frame's crop, its mask, and the target's size over the region's."""
    index = rng.integers(len(track["images"]))
    data = np.frombuffer(archive.read(track["images"][index]), np.uint8)
    image = cv2.cvtColor(cv2.imdecode(data, cv2.IMREAD_UNCHANGED), cv2.COLOR_BGRA2RGBA)
    fill = np.array([*cv2.mean(image)[:3], 0])
    height, width = image.shape[:2]
    rotation = cv2.getRotationMatrix2D((width / 2, height / 2), rng.normal(0, 12), 1)
    image = cv2.warpAffine(image, rotation, (width, height), borderValue=fill.tolist())
    image = cv2.flip(image, 1) if flip else image
    box = np.float32(cv2.boundingRect(np.uint8(image[..., 3] > 127))).clip(min=1)
    region, pixels = np.asarray(get_region(box)), np.empty((size, size, 4), np.uint8)
    crop_on_host(image, region, fill, pixels)
    return pixels[..., :3], pixels[..., 3], box[2:] / region[2:]


def compute_samples(config, variables, sources):
    """Yields each pair's token features [G, G, C] and mask [G, G, MASK_CELLS²], in 0..255."""
    framing, network = config.framing, config.network
    weights = np.array([SOURCE_WEIGHTS.get(name, 1) for name in sources])
    get_template_region = jax.jit(framing.compute_template_region)
    get_mask_region = jax.jit(lambda b: scale_box(framing.compute_search_region(b), 1 / MASK_ZOOM))
    extract = jax.jit(lambda *a: network.apply(*a).features, compiler_options=compiler_options())

    def compute_sample(rng):
        def get_jittered_region(box):
            size = box[2:] * np.exp(rng.normal(0, 0.1, 2))
            corner = box[:2] + (box[2:] - size) / 2 + rng.normal(0, 0.06, 2) * size
            return get_mask_region(np.float32([*corner, *size]))

        tracks = sources[rng.choice(list(sources), p=weights / weights.sum())]
        track, flips = tracks[rng.integers(len(tracks))], rng.random(2) < 0.5
        template, _, target_size = render_crop(
            rng, *track, get_template_region, framing.template_size, flips[0]
        )
        search, mask, _ = render_crop(
            rng, *track, get_jittered_region, framing.search_size, flips[1]
        )
        features = np.asarray(extract(variables, template, target_size, search), np.float16)
        cells, full_cells = len(features), network.search_cells
        mask = cv2.resize(mask, (full_cells * MASK_CELLS,) * 2, interpolation=cv2.INTER_AREA)
        mask = mask.reshape(full_cells, MASK_CELLS, full_cells, -1).swapaxes(1, 2)
        center = slice((full_cells - cells) // 2, (full_cells + cells) // 2)
        return features, mask[center, center].reshape(cells, cells, -1)

    Path(CACHE.value).mkdir(parents=True, exist_ok=True)
    for index in trange(SAMPLES.value, desc="features", mininterval=10):
        path = Path(CACHE.value, f"{index}.npz")
        if not path.exists():
            np.savez(path, *compute_sample(np.random.default_rng(index)))
        with np.load(path) as arrays:
            yield tuple(arrays.values())


def train_head(head, samples):
    """Returns the parameters of `head`'s mask layers, fitted to single tokens."""
    features, masks = (np.stack(arrays) for arrays in zip(*samples, strict=True))
    # A mask is restricted to its box, so tokens far from the target matter little.
    has_target = masks.any(-1).astype(np.uint8)
    is_near = np.stack([cv2.dilate(cells, np.ones((3, 3))) for cells in has_target])
    probabilities = np.cumsum(0.1 + is_near.ravel()) / np.sum(0.1 + is_near)
    features = features.reshape(-1, 1, 1, features.shape[-1])
    masks = masks.reshape(-1, MASK_CELLS, MASK_CELLS)

    params = jax.jit(head.init)(jax.random.key(0), (np.float32(features[:1]),))["params"]
    mask_params = {name: layer for name, layer in params.items() if name.startswith("mask")}
    schedule = optax.warmup_cosine_decay_schedule(0, 2e-3, STEPS.value // 40, STEPS.value)
    optimizer = optax.adamw(schedule, weight_decay=0.3)

    @jax.jit
    def update(mask_params, optimizer_state, features, masks):
        def compute_loss(mask_params):
            logits = head.apply({"params": params | mask_params}, (features,)).details
            return optax.sigmoid_binary_cross_entropy(logits, masks / 255).mean()

        gradients = jax.grad(compute_loss)(mask_params)
        updates, optimizer_state = optimizer.update(gradients, optimizer_state, mask_params)
        return optax.apply_updates(mask_params, updates), optimizer_state

    rng, state = np.random.default_rng(0), (mask_params, optimizer.init(mask_params))
    for _ in trange(STEPS.value, desc="steps", mininterval=10):
        indices = np.searchsorted(probabilities[:-1], rng.random(BATCH_TOKENS))
        batch = np.float32(features[indices])
        batch *= (rng.random(batch.shape, np.float32) > FEATURE_DROPOUT) / (1 - FEATURE_DROPOUT)
        state = update(*state, batch, masks[indices])
    mask_params = jax.device_get(state[0])
    mask_params["mask2"]["bias"] = mask_params["mask2"]["bias"] + LOGIT_OFFSET
    return mask_params


def main(argv):
    config, weights = store.read(manifest.find_model_directory(MODEL.value))
    samples = compute_samples(config, jax.device_put(weights["network"]), read_sources(argv[1:]))
    head = config.network.head.clone(mask_cells=MASK_CELLS, mask_zoom=MASK_ZOOM)
    weights["network"]["params"]["head"] |= train_head(head, samples)
    config = dataclasses.replace(config, network=config.network.clone(head=head))
    store.save(Path(OUT.value), config, weights)


if __name__ == "__main__":
    logging.set_verbosity(logging.WARNING)
    app.run(main)

"""Compares imported models with their original programs on the same weights.

    python benchmarks/parity.py --pysot=CHECKOUT --siamban=CHECKOUT --dasiamrpn=CHECKOUT \
        --siamfc_pytorch=CHECKOUT --nanotrack=CHECKOUT [--weights=NAME=FILE --clips=DATASET]

Each checkout is optional. A network gets random weights and statistics, or those of a file, is
saved by PyTorch and imported. The figures are the largest differences in float32: of logits, and
of boxes in crop pixels. With real weights, both trackers also run through `--clips`.
"""

import os
import tempfile
from pathlib import Path

os.environ["CUDA_VISIBLE_DEVICES"] = ""  # PyTorch rounds float32 convolutions on a GPU.

import jax
import numpy as np
import originals
import torch
from absl import app, flags, logging

import siamjax
from siamjax.data.layouts import read_dataset
from siamjax.evaluation import timing
from siamjax.geometry.boxes import iou, xywh_to_xyxy
from siamjax.weights.importing.converter import import_model
from siamjax.weights.importing.families import FAMILIES
from siamjax.weights.importing.torch_files import read_arrays

ONLY = flags.DEFINE_list("only", [], "Families to compare; by default, all with a checkout.")
WEIGHTS = flags.DEFINE_multi_string("weights", [], "NAME=FILE, trained weights for a family.")
CLIPS = flags.DEFINE_string("clips", "", "A dataset, for the families with trained weights.")
FRAMES = flags.DEFINE_integer("frames", 30, "The frame count per clip.")
KEEP = flags.DEFINE_string("keep", "", "A directory in which to keep the checkpoints and models.")

MASK_CELLS = (0, 0), (3, 20), (24, 11)  # The rows and columns at which masks are compared.


def randomize_weights(original, template, search):
    """Randomizes every parameter and statistic, keeping activations top_left unit scale."""
    norms = [m for m in original.model.modules() if isinstance(m, torch.nn.BatchNorm2d)]
    for name, weight in original.model.named_parameters():
        if weight.ndim > 1:
            weight.normal_(0, weight[0].numel() ** -0.5)
        elif name.endswith("bias"):
            weight.normal_(0, 0.2)
        else:
            # Residual branches are scaled down, or 50 layers would amplify rounding errors.
            weight.uniform_(0.5, 1.2).mul_(0.3 if ".bn3." in name else 1)
    for norm in norms:
        norm.train().momentum = 1.0
    original.predict(template, search)
    for norm in norms:
        norm.eval().running_var.mul_(torch.empty_like(norm.running_var).uniform_(0.8, 1.5))
        norm.running_mean += 0.1 * norm.running_var.sqrt() * torch.randn_like(norm.running_var)
    if hasattr(original.model, "regress_adjust"):  # DaSiamRPN has no norm after its correlation.
        original.model.conv_cls2.weight *= 0.03
        original.model.regress_adjust.weight *= 0.003


def decode_outputs(outputs, stride):
    """Returns logits [H, W, A] and `xyxy` boxes [H, W, A, 4], decoded without siamjax."""
    if "response" in outputs:
        return outputs["response"][0, 0, ..., None].numpy(), None
    classes, offsets = (
        outputs[key][0].unflatten(0, (count, -1)).permute(0, 2, 3, 1).numpy()
        for key, count in [("cls", 2), ("loc", 4)]
    )
    coordinates = stride * (np.arange(classes.shape[1]) - classes.shape[1] // 2)
    points = np.stack(np.meshgrid(coordinates, coordinates))[..., None]
    top_left, bottom_right = points - offsets[:2], points + offsets[2:]
    if classes.shape[-1] > 1:
        anchors = np.array([[104, 88, 64, 40, 32], [32, 40, 64, 80, 96]])[:, None, None]
        centers, sizes = points + offsets[:2] * anchors, np.exp(offsets[2:]) * anchors
        top_left, bottom_right = centers - sizes / 2, centers + sizes / 2
    return classes[1] - classes[0], np.moveaxis(np.concatenate([top_left, bottom_right]), 0, -1)


def compare_outputs(original, tracker, crops, torch_crops):
    network, variables = tracker.config.network, tracker.params["network"]
    prediction = jax.jit(network.apply)(variables, crops[0], np.ones(2), crops[1])
    logits, boxes = decode_outputs(original.predict(*torch_crops), network.stride)
    pairs = {"logits": (prediction.logits, logits)}
    if boxes is not None:
        pairs["boxes"] = xywh_to_xyxy(prediction.boxes), boxes
    if hasattr(network, "segment"):
        segment = jax.jit(lambda *inputs: network.apply(*inputs, method="segment"))
        pairs["masks"] = (
            np.ravel([segment(variables, prediction, np.array(cell[::-1])) for cell in MASK_CELLS]),
            np.ravel([original.model.mask_refine(cell).numpy() for cell in MASK_CELLS]),
        )
    return ", ".join(
        f"{name} {np.abs(actual - expected).max():.1e} (std {expected.std():.2g})"
        for name, (actual, expected) in pairs.items()
    )


def compare_tracks(original, tracker, channel_order):
    overlaps = []
    for sequence in read_dataset(CLIPS.value).sequences[::4]:
        frames = (frame for _, frame in zip(range(FRAMES.value), sequence.frames(), strict=False))
        first_frame, box = next(frames), sequence.boxes[0]
        update = timing.make_stream_starter(tracker)(first_frame, box[None])
        update_original = original.start(first_frame[..., channel_order].copy(), box)
        pairs = [
            (update(frame).boxes[0], update_original(frame[..., channel_order].copy()))
            for frame in frames
        ]
        overlaps.append(iou(*np.array(pairs).swapaxes(0, 1)).mean())
    return f"; track IoU median {np.median(overlaps):.2f}, minimum {min(overlaps):.2f}"


def compare_family(name, weights_path, output_directory):
    torch.manual_seed(0)
    original, family = originals.build_original(name), name.split()[0]
    size = FAMILIES[family].config.framing.search_size
    frame = timing.generate_clip(1, (400, 300), 1).frames[0].astype(np.float32)
    frame += np.random.default_rng(0).normal(0, 20, frame.shape).astype(np.float32)
    crops = frame[90:217, 60:187], frame[:size, :size]
    channel_order = np.s_[:] if family == "siamfc-pytorch" else np.s_[::-1]
    torch_crops = [
        torch.tensor(crop[..., channel_order].copy()).permute(2, 0, 1)[None] for crop in crops
    ]
    if weights_path:
        state = original.model.state_dict()
        state |= {
            key: torch.tensor(a) for key, a in read_arrays(weights_path).items() if key in state
        }
        original.model.load_state_dict(state)
    else:
        randomize_weights(original, *torch_crops)

    checkpoint = Path(output_directory, f"{name}.pth")
    # Most checkpoints were published before PyTorch's zip format.
    zipped = family.startswith("nanotrack")
    torch.save(original.model.state_dict(), checkpoint, _use_new_zipfile_serialization=zipped)
    tracker = siamjax.load(
        import_model(checkpoint, family, Path(output_directory, name)), "float32"
    )
    report = compare_outputs(original, tracker, crops, torch_crops)
    return report + (
        compare_tracks(original, tracker, channel_order) if weights_path and CLIPS.value else ""
    )


def main(argv):
    weight_paths = dict(pair.split("=", 1) for pair in WEIGHTS.value)
    for name in ONLY.value or originals.list_available():
        with tempfile.TemporaryDirectory() as output_directory:
            report = compare_family(name, weight_paths.get(name), KEEP.value or output_directory)
        print(f"{name:24} {'trained' if name in weight_paths else 'random':8} {report}", flush=True)


if __name__ == "__main__":
    logging.set_verbosity(logging.WARNING)
    app.run(main)

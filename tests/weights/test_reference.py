"""Compares networks and trackers with other programs' outputs for the same weights."""

import json
from pathlib import Path

import jax
import numpy as np
import pytest
from safetensors.numpy import load_file

import siamjax
from siamjax import InputError, nn, registry
from siamjax.geometry.boxes import iou, xywh_to_cxcywh, xywh_to_xyxy
from siamjax.geometry.grids import make_anchors
from siamjax.weights import store, torch_names
from siamjax.weights.migration import migrate_config

ATTENTION = (
    (r"backbone\.conv5\.0", "backbone/layer5"),
    (r"backbone\.conv(\d)\.0", r"backbone/layer\1/conv"),
    (r"backbone\.conv(\d)\.1", r"backbone/layer\1/norm"),
    (r"non_local\.(\w+)", r"matcher/positions/\1"),
    (r"se\.(\w+)", r"matcher/channels/\1"),
)


@pytest.fixture(scope="module")
def reference(shared_directory):
    return np.load(shared_directory / "reference" / "outputs.npz")


def predict(network, variables, template, search, size=(0.5, 0.5)):
    return jax.jit(network.apply)(variables, template, np.array(size), search)


def convert_siamvit(arrays):
    """Converts the prototype's weights, whose position embeddings are token lists, not grids."""
    grids = {
        key: array.reshape(round(len(array) ** 0.5), -1, array.shape[-1])
        for key, array in arrays.items()
        if key.startswith("position.")
    }
    return torch_names.convert_to_flax(arrays | grids, torch_names.SIAMVIT)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-3)


def test_siamfc_matches_siamfc_pytorch(load_tracker, reference):
    tracker = load_tracker("siamfc", "float32")
    crops = reference["template"], reference["search"]
    actual = predict(tracker.config.network, tracker.params["network"], *crops)
    assert_close(actual.logits[..., 0], reference["siamfc_response"])


def test_siamrpn_matches_pysot(load_tracker, reference):
    tracker = load_tracker("siamrpn", "float32")
    network = tracker.config.network
    actual = predict(network, tracker.params["network"], reference["template"], reference["search"])
    background, foreground = reference["siamrpn_cls"].reshape(2, 5, 17, 17).transpose(0, 2, 3, 1)
    assert_close(actual.logits, foreground - background)
    priors, boxes = (
        xywh_to_cxcywh(make_anchors(17, 8, network.head.ratios)),
        xywh_to_cxcywh(actual.boxes),
    )
    offsets = (boxes - priors)[..., :2] / priors[..., 2:], np.log(boxes[..., 2:] / priors[..., 2:])
    expected = reference["siamrpn_loc"].reshape(4, 5, 17, 17).transpose(2, 3, 1, 0)
    assert_close(np.concatenate(offsets, -1), expected)


def test_attention_matches_prototype(load_tracker, shared_directory, reference):
    arrays = load_file(shared_directory / "starter" / "weights" / "siamfc_attention.safetensors")
    network = load_tracker("siamfc").config.network.clone(matcher=nn.AttendedCorrelation())
    variables = torch_names.convert_to_flax(arrays, ATTENTION)
    actual = predict(network, variables, reference["template"], reference["search"])
    assert_close(actual.logits[..., 1], reference["attention_response"])


def read_released_siamvit(shared_directory, size):
    """Returns the manifest that 0.3.0 shipped, and the first-generation starter weights."""
    path = Path(__file__).with_name("format1") / "bfc52c8" / f"siamvit-{size}.json"
    arrays = load_file(shared_directory / "starter" / "weights" / f"siamvit_{size}.safetensors")
    return json.loads(path.read_text()), convert_siamvit(arrays)


@pytest.mark.parametrize("size", ["tiny", "small"])
def test_siamvit_matches_prototype(shared_directory, reference, size):
    name = f"siamvit_{size}"
    stored, variables = read_released_siamvit(shared_directory, size)
    template, search = reference[f"{name}_template"], reference[f"{name}_search"]
    network = registry.deserialize_config(migrate_config(stored["tracker"]["network"]))
    network = network.clone(backbone=network.backbone.clone(trim_after=0))
    actual = predict(network, variables, template, search, reference["siamvit_target_size"])
    assert_close(actual.logits.ravel(), reference[f"{name}_logit"])
    assert_close(xywh_to_xyxy(actual.boxes).reshape(-1, 4) / len(search), reference[f"{name}_box"])


def test_released_siamvit_loads_and_tracks(shared_directory, tmp_path, render_frames, run_tracker):
    stored, variables = read_released_siamvit(shared_directory, "tiny")
    stored["weights"] = {
        "weights": store.write_weights(tmp_path / "weights", {"network": variables})
    }
    (tmp_path / "model.json").write_text(json.dumps(stored))
    tracker = siamjax.load(tmp_path)
    path = np.array([[90 + 5 * t, 100 - 2 * t, 40, 56] for t in range(12)], float)
    boxes, _, visible = run_tracker(tracker, render_frames(path), path[0])
    assert visible.all() and iou(boxes, path[1:]).min() > 0.7
    with pytest.raises(InputError, match="gives no masks"):
        tracker.stream().masks()


@pytest.mark.slow
@pytest.mark.parametrize("model", ["siamfc", "siamrpn"])
def test_tracker_matches_reference_trajectories(load_tracker, run_tracker, shared_directory, model):
    overlaps = []
    for path in sorted((shared_directory / "reference" / "boxes").glob(f"{model}.*.txt")):
        expected = np.loadtxt(path, delimiter=",") - (1, 1, 0, 0)
        clip = shared_directory / "data" / "otb-dev" / f"{path.name.split('.')[1]}.mp4"
        boxes, _, _ = run_tracker(load_tracker(model), list(siamjax.read_video(clip)), expected[0])
        overlaps.append(iou(boxes, expected[1:]).mean())
    assert len(overlaps) == 5
    assert np.median(overlaps) >= 0.85, overlaps

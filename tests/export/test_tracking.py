"""Compares the README's code and the example script with the stream."""

import dataclasses
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

import siamjax
from siamjax.tracking import TrackerConfig, UpdateDynamicTemplate
from siamjax.weights import manifest, store

EXAMPLE = Path(__file__).parents[2] / "examples" / "track_onnx.py"
# The first region extends beyond the frame, the second target exceeds max_aspect, and the third
# gets the most extra context.
PATHS = [
    np.array([[8 + 4 * t, 60 - 2 * t, 34 + t, 50 + t] for t in range(4)], float),
    np.array([[90 + 3 * t, 100 + t, 120, 18] for t in range(4)], float),
    np.array([[150 + 2 * t, 90 - t, 16, 20] for t in range(4)], float),
]
# The script must work where these are not installed.
WITHOUT_JAX = (
    "import runpy, sys; sys.modules.update(dict.fromkeys(['siamjax', 'jax', 'flax', 'onnx']))\n"
    "del sys.argv[0]; runpy.run_path(sys.argv[0], run_name='__main__')"
)


def remove_wrappers(tracker):
    """Returns `tracker` as its export runs: on whole crops, and only updating its template."""
    decoder = tracker.config.decoder
    if hasattr(decoder, "scale_cells"):
        decoder = dataclasses.replace(decoder, scale_cells=0)
    wrappers = tuple(w for w in tracker.config.wrappers if isinstance(w, UpdateDynamicTemplate))
    config = dataclasses.replace(tracker.config, decoder=decoder, wrappers=wrappers)
    return dataclasses.replace(tracker, config=config)


def run_example(directory, video, box):
    arguments = EXAMPLE, directory, video, ",".join(map(str, box))
    result = subprocess.run(
        [sys.executable, "-c", WITHOUT_JAX, *arguments], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return np.loadtxt(result.stdout.splitlines(), delimiter=",")


def write_modified_nano(directory):
    """Writes the fastest model with non-neutral values for the settings that it disables."""
    config, weights = store.read(manifest.find_model_directory("siamvit-nano"))
    params = weights["network"]["params"]
    params["dynamic_role"] = np.zeros_like(params["target_role"])
    config = TrackerConfig(
        config.network.clone(dynamic_template=True),
        dataclasses.replace(config.framing, margin=1.1, min_target_size=44.0),
        dataclasses.replace(config.decoder, change_penalty=0.5, size_rate=0.7),
        (UpdateDynamicTemplate(dynamic_interval=2.0, dynamic_threshold=0.2),),
    )
    store.save(directory, config, weights)
    return directory


SLOW = [
    pytest.param(model, marks=pytest.mark.slow)
    for model in ("siamrpn", "siamfc", "siamfc-attention")
]


@pytest.mark.parametrize("name", ["modified-nano", *SLOW])
def test_page_and_example_match_stream(
    name, export_model, run_page_code, load_tracker, render_frames, run_tracker, tmp_path
):
    model = write_modified_nano(tmp_path / name) if name == "modified-nano" else name
    tracker, code = (
        remove_wrappers(load_tracker(model, "float32")),
        run_page_code(export_model(model)),
    )
    for path in PATHS:
        frames = render_frames(path)
        expected = np.column_stack(run_tracker(tracker, frames, path[0])[:2])

        center, size, rows = path[0, :2] + path[0, 2:] / 2, path[0, 2:], []
        (embedding, padding_color), age = code["init"](frames[0], center, size), 0
        for frame in frames[1:]:
            center, size, score = code["step"](frame, center, size, embedding, padding_color)
            if "update_template" in code:
                age, embedding = code["update_template"](
                    frame, center, size, score, age, embedding, padding_color
                )
            rows.append([*(center - size / 2), *size, 10 * score])
        np.testing.assert_allclose(rows, expected * [1, 1, 1, 1, 10], atol=0.05)

        if "siamfc" not in name:
            for index, frame in enumerate(frames):
                cv2.imwrite(str(tmp_path / f"{index}.png"), frame[..., ::-1])
            printed = run_example(export_model(model), tmp_path / "%d.png", path[0])
            np.testing.assert_allclose(printed, [[*path[0], 1], *expected], atol=0.05)


@pytest.mark.slow
def test_page_mask_matches_stream(export_model, run_page_code, load_tracker, render_frames):
    box = np.array([120.0, 70, 60, 90])
    (frame,), stream = render_frames([box]), load_tracker("siamvit-small", "float32").stream()
    stream.add(frame, box)
    code, center, size = (
        run_page_code(export_model("siamvit-small")),
        box[:2] + box[2:] / 2,
        box[2:],
    )
    actual = code["compute_mask"](frame, center, size, *code["init"](frame, center, size))
    expected = stream.masks()[0]
    assert (actual & expected).sum() / (actual | expected).sum() > 0.8


def compute_success_auc(boxes, ground_truth):
    ends = np.minimum(boxes[:, :2] + boxes[:, 2:], ground_truth[:, :2] + ground_truth[:, 2:])
    intersection = (ends - np.maximum(boxes[:, :2], ground_truth[:, :2])).clip(0).prod(1)
    overlap = intersection / (boxes[:, 2:].prod(1) + ground_truth[:, 2:].prod(1) - intersection)
    return (overlap[:, None] > np.linspace(0, 1, 21)).mean()


@pytest.mark.slow
@pytest.mark.parametrize("clip", ["Crossing", "Bird2", "DragonBaby"])
@pytest.mark.parametrize("model", ["siamvit-small", "siamvit-tiny", "siamrpn"])
def test_example_matches_stream_auc(
    model, clip, shared_directory, export_model, load_tracker, run_tracker
):
    video = shared_directory / "data" / "otb-dev" / f"{clip}.mp4"
    lines = video.with_suffix(".txt").read_text().replace(",", " ").splitlines()
    ground_truth = np.loadtxt(lines) - (1, 1, 0, 0)
    frames, tracker = list(siamjax.read_video(video)), load_tracker(model, "float32")
    actual = run_tracker(remove_wrappers(tracker), frames, ground_truth[0])[0]
    stream_auc = compute_success_auc(np.vstack([ground_truth[0], actual]), ground_truth)
    example_auc = compute_success_auc(
        run_example(export_model(model), video, ground_truth[0])[:, :4], ground_truth
    )
    print(f"{model} {clip}: example {example_auc:.4f}, unwrapped {stream_auc:.4f}")
    assert example_auc == pytest.approx(stream_auc, abs=0.01)

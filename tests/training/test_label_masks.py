"""scripts/label_masks, with a color threshold in place of SAM."""

import importlib
from pathlib import Path

import cv2
import numpy as np
import pytest

from siamjax import InputError
from siamjax.data.sampling.corpus import read_corpus


@pytest.fixture
def import_module(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "scripts" / "label_masks")
    return importlib.import_module


def draw_frame(x, background=90):
    frame = np.full((120, 160, 3), background, np.uint8)
    frame[40:70, x : x + 40] = 255, 0, 0
    frame[40 : 41 + x // 2, x : x + 40, 1] = 200  # The appearance changes with the position.
    return frame


def test_write_track_zip_round_trips_masks_of_longest_shot(import_module, tmp_path, capsys):
    def segment_clip(frames):
        segmentation = import_module("objects").Segmentation
        return [segmentation(frames[..., 0] > 250, np.ones(len(frames)), 0.3)]

    inputs, output = tmp_path / "pets", tmp_path / "labels.zip"
    (inputs / "clip").mkdir(parents=True)
    for index in range(11):
        frame = draw_frame(5 * index, background=200 if index < 3 else 90)
        cv2.imwrite(str(inputs / "clip" / f"{index}.png"), frame[..., ::-1])
    cv2.imwrite(str(inputs / "still.png"), draw_frame(30)[..., ::-1])
    (inputs / "damaged.jpg").write_text("not an image")
    write_track_zip = import_module("track_zip").write_track_zip
    write_track_zip([inputs], output, segment_clip)
    assert "damaged.jpg: skipped" in capsys.readouterr().err

    still, video = read_corpus([str(output)]).tracks
    assert still.boxes.tolist() == [[30, 40, 40, 30]] and still.source == "pets"
    assert video.boxes.tolist() == [[5 * index, 40, 40, 30] for index in range(3, 11)]
    (image,) = video.read([1])
    np.testing.assert_array_equal(image[..., 3] > 127, draw_frame(20)[..., 0] == 255)
    assert np.abs(image[..., :3].astype(int) - draw_frame(20)).mean() < 2
    with pytest.raises(InputError, match="exists"):
        write_track_zip([inputs], output, segment_clip)


def test_select_objects_drops_duplicates_background_and_low_confidence(import_module):
    logits = np.full((5, 64, 64), -9.0)
    logits[0, 10:30, 20:50] = logits[1, 10:30, 20:48] = logits[2] = 9
    logits[3, 40:50, 5:15] = logits[4, 40:60, 30:60] = 9
    confidences = np.array([0.9, 0.8, 0.9, 0.9, 0.5])
    selected = import_module("objects").select_objects(logits, confidences, np.zeros((64, 64)))
    assert [box.tolist() for box, _ in selected] == [[20, 10, 50, 30], [5, 40, 15, 50]]


def test_find_usable_boxes_ignores_stray_pixels_and_stops_at_switch(import_module):
    masks = np.zeros((5, 100, 100), bool)
    masks[:, 10:30, 20:50] = masks[0, 90, 90] = masks[3, 10:70, 20:70] = True
    objects = import_module("objects")
    boxes = objects.find_usable_boxes(objects.Segmentation(masks, np.array([1, 0.5, 1, 1, 1]), 1))
    assert boxes == {0: [20, 10, 30, 20], 2: [20, 10, 30, 20]}

"""Measures mask IoU on YouTube-VIS, beside that of boxes used as masks.

    python benchmarks/masks.py ANNOTATIONS.json CLIPS --models=siamvit-small,siamvit-tiny

CLIPS has a video file or a frame directory for each video to measure, with exactly the annotated
frames and a name that ends in the video's. Each object starts from its first annotated box. IoU is
averaged over the later frames on which the object is annotated, then over objects.
"""

import collections
import json
import time
from pathlib import Path

import numpy as np
from absl import app, flags, logging
from reporting import format_table

import siamjax

MODELS = flags.DEFINE_list("models", ["siamvit-small"], "The siamjax models to measure.")


def find_clips(annotation_path, clip_directory):
    """Yields each clip's path, its annotated frame count and its objects' annotations."""
    dataset = json.loads(Path(annotation_path).read_bytes())
    for video in dataset["videos"]:
        name = Path(video["file_names"][0]).parent.name
        for path in Path(clip_directory).iterdir():
            if path.stem.endswith(name):
                objects = [a for a in dataset["annotations"] if a["video_id"] == video["id"]]
                yield path, video["length"], objects


def decode_mask(segmentation):
    """Decodes COCO's uncompressed run lengths, which are column-major, to [H, W] bool."""
    counts = segmentation["counts"]
    return np.repeat(np.arange(len(counts)) % 2 == 1, counts).reshape(segmentation["size"][::-1]).T


def rasterize_box(box, shape):
    left, top, right, bottom = np.round([*box[:2], *np.add(box[:2], box[2:])]).clip(0).astype(int)
    mask = np.zeros(shape, bool)
    mask[top:bottom, left:right] = True
    return mask


def compute_iou(first, second):
    return np.count_nonzero(first & second) / np.count_nonzero(first | second)


def measure_clip(tracker, path, frame_count, objects, durations):
    """Returns each object's mean IoU for its mask, its tracked box and its annotated box."""
    stream, started, overlaps = tracker.stream(), {}, collections.defaultdict(list)
    for index, frame in zip(range(frame_count), siamjax.read_video(path), strict=True):
        if started:
            result, start_time = stream.update(frame), time.perf_counter()
            masks = stream.masks()
            durations.append((time.perf_counter() - start_time) / len(masks))
            for target, box, is_visible in zip(
                result.ids, result.boxes, result.visible, strict=True
            ):
                annotation = started[target]
                if annotation["bboxes"][index]:
                    expected = decode_mask(annotation["segmentations"][index])
                    tracked_box = rasterize_box(box, expected.shape) & is_visible
                    annotated_box = rasterize_box(annotation["bboxes"][index], expected.shape)
                    candidates = masks[target], tracked_box, annotated_box
                    overlaps[target].append([compute_iou(mask, expected) for mask in candidates])
        for annotation in objects:
            if annotation["bboxes"][index] and not any(annotation["bboxes"][:index]):
                started[stream.add(frame, annotation["bboxes"][index])] = annotation
    return [np.mean(values, axis=0) for values in overlaps.values()]


def main(argv):
    clips, rows = list(find_clips(*argv[1:])), []
    for model in MODELS.value:
        tracker, durations = siamjax.load(model), []
        overlaps = [row for clip in clips for row in measure_clip(tracker, *clip, durations)]
        means = [f"{mean:.3f}" for mean in np.mean(overlaps, axis=0)]
        rows.append([model, *means, f"{1000 * np.median(durations):.1f}"])
    print(f"{len(clips)} clips, {len(overlaps)} objects")
    print(format_table(rows, ["Model", "Mask", "Tracked box", "Annotated box", "ms per mask"]))


if __name__ == "__main__":
    logging.set_verbosity(logging.WARNING)
    app.run(main)

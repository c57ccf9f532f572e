"""Tracks one target with the files of `siamjax export`, onnxruntime, OpenCV and NumPy alone.

Usage: python track_onnx.py DIR VIDEO x,y,w,h

Prints `x,y,w,h,score` for each frame. It is for models whose decoder is box-regression; the
README.md in DIR explains each step.
"""

import json
import sys
from pathlib import Path

import cv2
import numpy as np
import onnxruntime


def compute_padded_side(size):
    return np.sqrt(np.prod(size + size.mean(-1, keepdims=True), axis=-1))


def compute_area_side(size):
    return 2 * np.sqrt(np.prod(size))


def compute_symmetric_ratio(ratio):
    return np.maximum(ratio, 1 / ratio)


class Tracker:
    """Tracks the target in `box` (x, y, w, h) on `frame`. Frames are BGR, as OpenCV's."""

    def __init__(self, export_directory, frame, box):
        metadata = json.loads((export_directory / "export.json").read_text())
        self.framing, self.decoder = metadata["framing"], metadata["decoder"]
        if metadata["format"] != "onnx" or "boxes" not in metadata["graphs"]["search"]["outputs"]:
            sys.exit(f"{export_directory} is not the ONNX export of a model that regresses boxes.")
        self.graphs = {
            name: onnxruntime.InferenceSession(export_directory / graph["file"])
            for name, graph in metadata["graphs"].items()
        }
        self.dynamic_template, self.template_age = metadata.get("dynamic_template"), 0

        self.center, self.size = box[:2] + box[2:] / 2, box[2:]
        self.padding_color = np.round(cv2.mean(frame)[:3]).tolist()
        self.embedding = self.embed_template("template", frame)

    def embed_template(self, graph_name, frame, **inputs):
        """Returns the outputs, by name, of a graph that takes a crop of the current box."""
        graph, side = self.graphs[graph_name], self.framing["template_size"]
        inputs |= {
            "template": self.crop_region(frame, side),
            "target_size": np.float32([self.size / self.compute_pixel_scale() / side]),
        }
        names = [output.name for output in graph.get_outputs()]
        return dict(zip(names, graph.run(names, inputs), strict=True))

    def update_dynamic_template(self, frame, score):
        """Replaces the embedding's second template when it is due and `score` is high."""
        self.template_age += 1
        is_due = self.template_age >= self.dynamic_template["dynamic_interval"]
        if is_due and score > self.dynamic_template["dynamic_threshold"]:
            previous = {f"previous_{name}": array for name, array in self.embedding.items()}
            self.embedding, self.template_age = self.embed_template("update", frame, **previous), 0

    def compute_pixel_scale(self):
        """Returns frame pixels per crop pixel along x and y; they differ beyond `max_aspect`."""
        aspect, limit = self.size[0] / self.size[1], self.framing["max_aspect"]
        stretch = (aspect / np.clip(aspect, 1 / limit, limit)) ** np.array([0.5, -0.5])
        side = {"padded": compute_padded_side, "area": compute_area_side}[self.framing["context"]]
        extent = self.framing["margin"] * side(self.size / stretch) * stretch
        shortfall = self.framing.get("min_target_size", 0) / np.sqrt(self.size.prod())
        return extent * np.clip(shortfall, 1, 2.2) / self.framing["template_size"]

    def crop_region(self, frame, side):
        """Returns an RGB crop [1, side, side, 3] around the target's center."""
        pixel_scale = self.compute_pixel_scale()
        # OpenCV's origin is the center of the first pixel.
        origin = self.center - pixel_scale * (side - 1) / 2 - 0.5
        to_frame = np.column_stack([np.diag(pixel_scale), origin])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        crop = cv2.warpAffine(
            frame, to_frame, (side, side), flags=flags, borderValue=self.padding_color
        )
        return cv2.cvtColor(crop, cv2.COLOR_BGR2RGB)[None]

    def update(self, frame):
        """Returns the target's box on the next frame, and its score."""
        decoder, pixel_scale = self.decoder, self.compute_pixel_scale()
        inputs = {"search": self.crop_region(frame, self.framing["search_size"]), **self.embedding}
        (logits,), (boxes,) = self.graphs["search"].run(["logits", "boxes"], inputs)

        sizes, previous_size = boxes[..., 2:].clip(min=1e-3), self.size / pixel_scale
        scale_change = compute_symmetric_ratio(
            compute_padded_side(sizes) / compute_padded_side(previous_size)
        )
        aspect_change = compute_symmetric_ratio(
            sizes[..., 0] / sizes[..., 1] * previous_size[1] / previous_size[0]
        )
        penalty = np.exp(-decoder["change_penalty"] * (scale_change * aspect_change - 1))
        scores = penalty / (1 + np.exp(-logits))

        cells, margin = len(logits), decoder["window_margin"]
        hann = np.hanning(cells + 2 * margin)[margin : margin + cells]
        penalized_scores = scores + decoder["window_influence"] * (
            np.outer(hann, hann)[..., None] - scores
        )
        best_index = np.unravel_index(penalized_scores.argmax(), penalized_scores.shape)

        corner, size = boxes[best_index].reshape(2, 2) * pixel_scale
        rate = min(decoder["size_rate"] * scores[best_index] ** decoder["size_power"], 1)
        frame_size = frame.shape[1::-1]
        self.center = (self.center + corner + size / 2).clip(0, frame_size)
        self.size = (self.size + rate * (size - self.size)).clip(decoder["min_size"], frame_size)
        if self.dynamic_template:
            self.update_dynamic_template(frame, scores[best_index])
        return [*(self.center - self.size / 2), *self.size], scores[best_index]


def main(export_directory, video, box):
    capture, box = cv2.VideoCapture(video), np.array(box.split(","), float)
    if box.shape != (4,) or not (box[2:] > 0).all():
        sys.exit(f"The box is {box}; expected x,y,w,h with a positive size.")
    has_frame, frame = capture.read()
    if not has_frame:
        sys.exit(f"Cannot read a frame of {video}.")
    tracker, score = Tracker(Path(export_directory), frame, box), 1
    while has_frame:
        print(",".join(f"{number:.3f}" for number in (*box, score)))
        has_frame, frame = capture.read()
        if has_frame:
            box, score = tracker.update(frame)


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(*sys.argv[1:])

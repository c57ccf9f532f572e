"""LightFC (Li et al., "Lightweight Full-Convolutional Siamese Tracker") in onnxruntime."""

from pathlib import Path

import cv2
import numpy as np

TEMPLATE_SIZE, SEARCH_SIZE, GRID_SIZE = 128, 256, 16
TEMPLATE_FACTOR, SEARCH_FACTOR = 2, 4  # A region's side, as a multiple of sqrt(w * h).
MIN_BOX_SIZE = 10  # Pixels.
IMAGENET_MEAN, IMAGENET_STD = 255 * np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
HANN_WINDOW = np.outer(*[np.hanning(GRID_SIZE + 2)[1:-1]] * 2)


def crop_region(frame, center, side, size):
    """Returns the zero-padded square around `center` as a normalized [1, 3, size, size] array."""
    scale = side / size
    x, y = center - side / 2 + scale / 2 - 0.5
    matrix = np.array([[scale, 0, x], [0, scale, y]])
    crop = cv2.warpAffine(
        frame, matrix, (size, size), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    )
    return cv2.dnn.blobFromImage(crop, mean=IMAGENET_MEAN.tolist()) / IMAGENET_STD[:, None, None]


def make_lightfc_starter(model_directory):
    """Returns a `timing.Starter` for lightfc_template.onnx and lightfc_track.onnx."""
    import onnxruntime

    template_session, search_session = (
        onnxruntime.InferenceSession(Path(model_directory, f"lightfc_{name}.onnx"))
        for name in ("template", "track")
    )

    def start(frame, boxes):
        center, size = boxes[0, :2] + boxes[0, 2:] / 2, boxes[0, 2:]
        template = crop_region(frame, center, TEMPLATE_FACTOR * np.sqrt(size.prod()), TEMPLATE_SIZE)
        (embedding,) = template_session.run(None, {"template": template})

        def update(frame):
            nonlocal center, size
            side, frame_size = SEARCH_FACTOR * np.sqrt(size.prod()), np.array(frame.shape[1::-1])
            inputs = {"zf": embedding, "search": crop_region(frame, center, side, SEARCH_SIZE)}
            scores, sizes, offsets = search_session.run(["score", "size", "offset"], inputs)
            row, column = divmod((scores * HANN_WINDOW).argmax(), GRID_SIZE)
            position = (offsets[0, :, row, column] + np.array([column, row])) / GRID_SIZE
            center, size = center + (position - 0.5) * side, sizes[0, :, row, column] * side
            top_left = np.clip(center - size / 2, 0, frame_size - MIN_BOX_SIZE)
            size = np.maximum(np.minimum(center + size / 2, frame_size) - top_left, MIN_BOX_SIZE)
            center = top_left + size / 2
            return np.concatenate([top_left, size])

        return update

    return start

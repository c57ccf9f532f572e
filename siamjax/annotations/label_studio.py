"""Label Studio's JSON: one video task with a prediction of `videorectangle` regions."""

import json
from collections.abc import Iterator
from urllib.parse import quote

import numpy as np

from siamjax.annotations.common import VideoInfo, get_labels, iterate_targets
from siamjax.io.row_format import format_rows
from siamjax.io.track_table import TrackTable

SIGNATURE = rb'\A\[\{"predictions": \[\{"model_version": "siamjax"'

_KEYFRAME = (
    '{}{{"frame":{:d},"time":{:.4f},"enabled":{},"rotation":0,'
    '"x":{:.5f},"y":{:.5f},"width":{:.5f},"height":{:.5f}}}\n'
)


def format_file(table: TrackTable, video: VideoInfo) -> Iterator[bytes]:
    """Yields the JSON document. Frames count from 1, and boxes are percentages of the frame."""
    yield b'[{"predictions": [{"model_version": "siamjax", "result": [\n'
    prefixes, closing_text = np.full(len(table.frames), b",", object), ""
    extent = {"framesCount": video.frame_count, "duration": video.frame_count / video.fps}
    for target, label, span in iterate_targets(table):
        region = {"id": str(target), "type": "videorectangle", "from_name": "box"}
        value = extent | {"labels": [label], "sequence": []}
        text = json.dumps(region | {"to_name": "video", "value": value}).removesuffix("]}}")
        prefixes[span.start], closing_text = f"{closing_text}{text}\n".encode(), "]}},\n"

    # `enabled` keeps a box displayed after its keyframe, so it is false at a segment's end.
    enabled = np.where(np.roll(table.find_segment_starts(), -1), b"false", b"true")
    numbers, percentages = table.frames + 1, table.boxes * 100 / ([video.width, video.height] * 2)
    yield from format_rows(
        _KEYFRAME, prefixes, numbers, numbers / video.fps, enabled, *percentages.T
    )
    data = {
        "video": f"/data/local-files/?d={quote(video.name, errors='surrogateescape')}",
        "fps": video.fps,
        "labels": [{"value": label} for label in dict.fromkeys(get_labels(table))],
    }
    yield b']}}]}],\n"data": ' + json.dumps(data).encode() + b"}]\n"

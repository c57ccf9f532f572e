"""MOTChallenge's `gt.txt`, which counts frames, ids and pixels from 1."""

from collections.abc import Iterator

from siamjax.annotations.common import VideoInfo
from siamjax.io.track_table import TrackTable

SIGNATURE = rb"\A(\d+,\d+,(\d+\.\d{3},){4}1,1,1\n)+[^\n]*\Z"


def format_file(table: TrackTable, video: VideoInfo) -> Iterator[bytes]:
    """Yields `frame,id,left,top,width,height,confidence,class,visibility` rows."""
    x, y, w, h = table.boxes.T
    # The confidence is not the score, because evaluators drop ground truth that has less than 1.
    template = "{:d},{:d},{:.3f},{:.3f},{:.3f},{:.3f},1,1,1\n"
    return table.format_by_frame(template, table.frames + 1, table.targets + 1, x + 1, y + 1, w, h)

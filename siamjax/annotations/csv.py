"""The rows of `siamjax track`. Unlike the other formats, it takes lost and unclipped boxes too."""

from collections.abc import Iterator

from siamjax.annotations.common import VideoInfo
from siamjax.io.track_table import TrackTable

SIGNATURE = rb"(?!)"  # Never matches: an existing file may be `track`'s, or corrected by hand.


def format_file(table: TrackTable, video: VideoInfo) -> Iterator[bytes]:
    """Yields the CSV file. An unknown score is an empty cell."""
    numbers = zip(["x", "y", "w", "h", "score"], [*table.boxes.T, table.scores], strict=True)
    columns = {name: ("{:.3f}", values) for name, values in numbers}
    return table.format_csv(columns | {"visible": ("{:d}", table.visible)})

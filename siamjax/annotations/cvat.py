"""CVAT for video 1.1: an XML `<track>` per target, with a keyframe on every frame."""

from collections.abc import Iterator
from xml.sax.saxutils import escape, quoteattr

import numpy as np

from siamjax.annotations.common import VideoInfo, get_labels, iterate_targets
from siamjax.geometry.boxes import xywh_to_xyxy
from siamjax.io.row_format import format_rows
from siamjax.io.track_table import TrackTable

SIGNATURE = rb"<!-- Written by siamjax convert\. -->"  # CVAT's own export has no such comment.

_HEADER = """\
<?xml version="1.0" encoding="utf-8"?>
<!-- Written by siamjax convert. -->
<annotations>
  <version>1.1</version>
  <meta>
    <task>
      <size>{video.frame_count}</size>
      <mode>interpolation</mode>
      <start_frame>0</start_frame>
      <stop_frame>{last_frame}</stop_frame>
      <labels>{labels}</labels>
      <original_size><width>{video.width}</width><height>{video.height}</height></original_size>
    </task>
  </meta>
"""
_BOX = (
    '{}    <box frame="{:d}" xtl="{:.3f}" ytl="{:.3f}" xbr="{:.3f}" ybr="{:.3f}" '
    'outside="{:d}" occluded="0" keyframe="1"/>\n'
)


def format_file(table: TrackTable, video: VideoInfo) -> Iterator[bytes]:
    """Yields the XML document."""
    names = map(escape, dict.fromkeys(get_labels(table)))
    labels = "".join(f"<label><name>{name}</name></label>" for name in names)
    yield _HEADER.format(video=video, last_frame=video.frame_count - 1, labels=labels).encode()

    # CVAT displays a box until it is marked outside, so each segment's last box is repeated.
    is_end = np.roll(table.find_segment_starts(), -1) & (table.frames < video.frame_count - 1)
    rows = np.repeat(np.arange(len(is_end)), 1 + is_end)
    is_outside = np.diff(rows, prepend=-1) == 0
    prefixes, closing_tag = np.full(len(rows), b"", object), ""
    for target, label, span in iterate_targets(table):
        tag = f'  <track id="{target}" label={quoteattr(label)} source="auto">\n'
        prefixes[rows.searchsorted(span.start)] = (closing_tag + tag).encode()
        closing_tag = "  </track>\n"
    corners = xywh_to_xyxy(table.boxes)[rows].T
    yield from format_rows(_BOX, prefixes, table.frames[rows] + is_outside, *corners, is_outside)
    yield f"{closing_tag}</annotations>\n".encode()

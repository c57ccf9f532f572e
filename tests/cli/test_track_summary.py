from siamjax.cli.track_summary import TrackSummary
from siamjax.io.drawing import TrackRow


def summarize(frame_indices, lost_frames, is_live=False):
    summary = TrackSummary([""] * len(lost_frames), is_live)
    for frame in frame_indices:
        rows = [TrackRow(frame, i, (), 0, frame not in lost) for i, lost in enumerate(lost_frames)]
        summary.add_frame(frame, rows)
    return summary.format_messages()


def test_summary_merges_near_ranges_and_lists_longest():
    lost = {3, 6, 20, 30, 31, 40, 41, 50, 51, 60, 70, 71}
    assert summarize(range(80), [set(), lost]) == [
        "Review target 1, not visible on frames 3-6, 30-31, 40-41, 50-51, 70-71, and 2 shorter."
    ]


def test_summary_counts_dropped_frames_and_spans_them():
    assert summarize([10, 11, 30, 31], [{11, 30}], is_live=True) == [
        "Review target 0, not visible on frames 11-30.",
        "Dropped 18 of 22 frames to keep up with the source.",
    ]


def test_summary_limits_target_count():
    messages = summarize([0], [{0}] * 13)
    assert messages[10:] == ["Other targets with frames where visible is 0: 3."]

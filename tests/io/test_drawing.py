import numpy as np
import pytest

from siamjax.io.drawing import TrackPainter, TrackRow, draw_rows, get_target_color


def test_draw_rows_outlines_box_on_copy():
    frame = np.zeros((100, 160, 3), np.uint8)
    canvas = draw_rows(frame, [TrackRow(0, 1, (50, 40, 30, 20), 0.9, True)])
    assert not frame.any()
    assert np.flatnonzero(canvas[50].any(axis=-1)).tolist() == [48, 49, 80, 81]
    assert (38 + np.flatnonzero(canvas[38:, 60].any(axis=-1))).tolist() == [38, 39, 60, 61]
    assert tuple(canvas[50, 48]) == get_target_color(1) != get_target_color(0)


def test_draw_rows_uses_thin_outline_for_lost_target():
    canvas = draw_rows(
        np.zeros((100, 160, 3), np.uint8), [TrackRow(0, 0, (50, 40, 30, 20), 0.1, False)]
    )
    assert np.flatnonzero(canvas[50].any(axis=-1)).tolist() == [49, 80]


def test_draw_rows_labels_named_target():
    frame, rows = np.zeros((100, 260, 3), np.uint8), [TrackRow(0, 0, (50, 40, 30, 20), 0.9, True)]
    unnamed, named = (
        draw_rows(frame, rows, names)[:38].any(axis=(0, 2)).sum() for names in ({}, {0: "red ball"})
    )
    assert named > unnamed + 25


def test_track_painter_draws_recent_trail_except_where_lost():
    painter, frame = TrackPainter({}, trail_length=6), np.zeros((100, 260, 3), np.uint8)
    for index in range(9):
        canvas = painter.draw_frame(
            frame, [TrackRow(index, 0, (20 * index, 60, 10, 10), 1, index != 5)]
        )
    assert [x for x in range(15, 170, 20) if canvas[65, x].any()] == [75, 135, 155]
    assert not canvas[60:70, 160:170].any()


@pytest.mark.parametrize("shape", [(5, 7, 3), (100, 160, 3)])
@pytest.mark.parametrize("corner", [-500, 500])
def test_draw_rows_clamps_label_to_frame(shape, corner):
    canvas = draw_rows(
        np.zeros(shape, np.uint8), [TrackRow(0, 0, (corner, corner, 9, 9), 0.5, True)]
    )
    assert (canvas == get_target_color(0)).all(axis=-1).any()

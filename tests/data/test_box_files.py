import os

import numpy as np
import pytest

from siamjax.errors import InputError
from siamjax.io.box_files import read_boxes, read_tracks
from siamjax.io.text_files import MAX_TEXT_BYTES

BOXES = [[10.5, 20, 30, 40], [11, 22, 33, 44]]
CORNERS = "10.5,20,40.5,60\n11,22,44,66\n"
CENTERS = "25.5,40,30,40\n27.5,44,33,44\n"
TRACK_HEADER = "frame,target,x,y,w,h,score,visible"


@pytest.fixture
def write_file(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "boxes.txt").write_bytes(text.encode(encoding))
        return tmp_path / "boxes.txt"

    return write


@pytest.mark.parametrize(
    "text",
    [
        "10.5,20,30,40\n11,22,33,44",
        "10.5\t20\t30\t40\r\n11\t22\t33\t44\r\n",
        "10.5  20 30 40\r11, 22,\t33 44,\r",
        "[10.5, 20, 30, 40]\n11\t22\t33\t44\n",
        "(10.5, 20, 30, 40)\n(11, 22, 33, 44)\n",
        "\ufeff10.5;20;30;40\n11;22;33;44\n",
        "10.500;20.000;30.000;40.000\n11.000;22.000;33.000;44.000\n",
        "frame,target,x,y,w,h\n0,0,10.5,20,30,40\n1.0,0.0,11,22,33,44\n",
        "10,5;20;30;40\n11;22;33;44\n",
        '"10.5","20","30","40"\n\n,,,\n"11","22","33","44"\n\n',
        "Boxes of take 2\n\nX,Y,W,H\n1.05e1,20,30,40\n# checked\n11,22,33,44\n",
        "Boxes of take 2\n10.5,20,30,40\n11,22,33,44\n",
        "frame,h,w,y,x,note\n1,40,30,20,10.5,\n2,44,33,22,11,blurred\n",
        'frame,x,y,w,h,label\n0,10.5,20,30,40,"red, big car"\n1,11,22,33,44\n',
        "frame_id,x,y,w,h\n1,11,22,33,44\n0,10.5,20,30,40\n",
        ",x,y,w,h\n0,10.5,20,30,40\n1,11,22,33,44\n",
        "x (px),y (px),w (px),h (px)\n10.5,20,30,40\n11,22,33,44\n",
        "# Take 2\n# x1 y1 x2 y2\n10.5 20 40.5 60\n11 22 44 66\n",
        "filename,width,height,xmin,ymin,xmax,ymax\n9.jpg,99,99,10.5,20,40.5,60\n"
        "10.jpg,99,99,11,22,44,66\n",
        f"x1,y1,x2,y2\npx,px,px,px\n{CORNERS}",
        f"xtl,ytl,xbr,ybr\n{CORNERS}",
        f"x0,y0,x1,y1\n{CORNERS}",
        f"xc,yc,w,h\n{CENTERS}",
        f"center_x,center_y,width,height\n{CENTERS}",
    ],
)
def test_read_boxes_accepts_equivalent_formats(write_file, text):
    np.testing.assert_array_equal(read_boxes(write_file(text)), BOXES)


@pytest.mark.parametrize(
    "text",
    [
        *(f"{row}\n1,2,3,4\n" for row in ["NaN,NaN,NaN,NaN", "nan", "1,2,nan,4", "1,inf,3,4"]),
        "frame,x,y,w,h\n0,,,,\n1,1,2,3,4\n",
        "file,x,y,w,h\na.jpg,NA,NA,NA,NA\nb.jpg,1,2,3,4\n",
        "x,y,w,h,visible\n5,5,5,5,FALSE\n1,2,3,4,TRUE\n",
    ],
)
def test_read_boxes_keeps_frames_without_a_box(write_file, text):
    np.testing.assert_array_equal(read_boxes(write_file(text)), [[np.nan] * 4, [1, 2, 3, 4]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no boxes"),
        ("1,2,3,4\n1,2,3\n", "line 2, has 3 values"),
        ("0,1,2,3,4\n", "line 1, has 5 values"),
        ("1,2,3O,4\n1,2,3,4\n", "line 1, has '3O'"),
        ("1,2,3,4\n\nTotal\n", "line 3, has 'Total'"),
        ("1,2,3,4\n#DIV/0!,2,3,4\n", "line 2, has '#DIV/0!'"),
        ("1,2,3,4\n1,,3,4\n", "line 2, has a partial box"),
        ("1,004;20;30;40\n", "decimals or thousands"),
        ("1.004;20,5;30;40\n", "decimals or thousands"),
        ("1.004;20;30;40\n", "decimals or thousands"),
        (f"{TRACK_HEADER}\n0,0,1,2,3,4,1,\n", "empty visible column"),
        ("1,2,3,4\n(1.5),2,3,4\n", r"line 2, has '\(1.5\)'"),
        ("1,2,3,\n", "line 1, has a partial box"),
        ("0.5,0.5,0.1,0.2\n", "not fractions"),
        ("a,b,c,d\n1,2,3,4\n", "header 'a,b,c,d'"),
        ("# xa ya xb yb\n1,2,3,4\n", "header '# xa ya xb yb'"),
        ("x (%),y (%),w (%),h (%)\n1,2,3,4\n", "names no box in pixels"),
        ("x1,y1,x2,y2,x3,y3,x4,y4\n1,2,3,4,5,6,7,8\n", "names no box"),
        ("x,y,w,h\nmm,mm,mm,mm\n1,2,3,4\n", "line 2, has 'mm'"),
        ("x,y,w,h,x\n1,2,3,4,5\n", "2 columns named 'x'"),
        ('x,y,w,h,note\n1,2,3,4,"a\n1,2,3,4,b\n', "unexpected end of data"),
        ("file,x,y,w,h\n10.jpg,1,2,3,4\n2.jpg,1,2,3,4\n", "'2.jpg' after '10.jpg'"),
        ("frame,x,y,w,h\n0,1,2,3,4\n0,1,2,3,4\n", "repeats frame index 0"),
        ("frame,x,y,w,h\n75,1,2,3,4\n", "starts at frame 75"),
        (f"{TRACK_HEADER}\n1e12,0,1,2,3,4,1,1\n", "expected an integer"),
        (f"{TRACK_HEADER}\n0,0,1,2,3,4,1,1\n0,1,1,2,3,4,1,1\n", "has 2 targets"),
    ],
)
def test_read_boxes_rejects_ambiguous_or_invalid_files(write_file, text, message):
    with pytest.raises(InputError, match=rf"boxes\.txt.*{message}"):
        read_boxes(write_file(text))


def test_read_boxes_rejects_utf16_and_oversized_files(write_file):
    with pytest.raises(InputError, match="save it as UTF-8"):
        read_boxes(write_file("1,2,3,4", "utf-16"))
    os.truncate(path := write_file(""), MAX_TEXT_BYTES + 1)
    with pytest.raises(InputError, match="expected at most 268,435,456"):
        read_boxes(path)


@pytest.mark.parametrize("origin", [0, 1])
def test_read_tracks_groups_shuffled_rows_by_frame_and_target(write_file, origin):
    rng = np.random.default_rng(origin)
    boxes, is_visible = rng.integers(2, 99, (3, 40, 4)), rng.random((3, 40)) < 0.8
    has_row = (rng.random((3, 40)) < 0.7) & (np.arange(40) >= 5)
    rows = [
        f"{frame},{target},{','.join(map(str, boxes[target, frame]))},0.5,"
        f'{is_visible[target, frame]:d},"car, {target}"'
        for target, frame in rng.permutation(np.argwhere(has_row))
    ]
    tracks = read_tracks(write_file("\n".join([f"{TRACK_HEADER},name", *rows])))
    expected = np.where((has_row & is_visible)[..., None], boxes, np.nan)
    expected[..., :2] += origin
    for target in range(3):
        np.testing.assert_array_equal(tracks[str(target)].to_dense(origin, 40), expected[target])
        assert tracks[str(target)].name == f"car, {target}"

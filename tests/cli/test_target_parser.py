from datetime import timedelta

import numpy as np
import pytest

from siamjax import InputError
from siamjax.cli.target_parser import (
    Keyframe,
    format_numbers,
    group_keyframes,
    parse_keyframe,
    read_keyframes,
)


@pytest.mark.parametrize(
    "text",
    [
        "-4,6.5,30,20",
        "-4 6.5 30 20",
        "-4; 6.5; 30; 20",
        " [-4, 6.5, 30, 20] ",
        "(-4\t6.5\t3e1\t20.)",
    ],
)
def test_parse_keyframe_accepts_common_separators(text):
    assert parse_keyframe(text) == Keyframe((-4, 6.5, 30, 20))
    assert parse_keyframe(f"{text} @ 120") == Keyframe((-4, 6.5, 30, 20), 120)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "1,2,3",
        "1,2,3,4,5",
        "1,,2,3,4",
        "a,b,c,d",
        "1,2,3,4@",
        "1,2,3,4@-1",
        "1,2,3,4@1.5",
        "1,2,3,4@1:60",
        "1,2,3,4@-1s",
        "end@3",
        "a=end",
    ],
)
def test_parse_keyframe_rejects_malformed_text(text):
    with pytest.raises(InputError, match=f"Cannot parse the box '{text}'; expected x,y,w,h"):
        parse_keyframe(text)


def test_parse_keyframe_inverts_str():
    rng = np.random.default_rng(0)
    for box, start in zip(rng.uniform(-4e4, 4e4, (100, 4)).round(3), range(100), strict=True):
        position = timedelta(milliseconds=37 * start) if start % 2 else start
        name = "".join(rng.choice([*"a=@,'\"<é"], start % 5))
        keyframe = Keyframe(tuple(box.tolist()), position, name)
        assert parse_keyframe(str(keyframe)) == keyframe


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("2.5s", 2.5), (".5 s", 0.5), ("1:10", 70), ("90:00", 5400), ("1:02:03.5", 3723.5)],
)
def test_parse_keyframe_parses_times(text, seconds):
    assert parse_keyframe(f"a b = end @ {text}") == Keyframe(
        None, timedelta(seconds=seconds), "a b"
    )


@pytest.mark.parametrize("name", ["", "a\nb", "\udcff"], ids=ascii)
def test_parse_keyframe_rejects_invalid_name(name):
    with pytest.raises(InputError, match="invalid name"):
        parse_keyframe(f"{name}=1,2,3,4")


def test_group_keyframes_links_only_named_keyframes():
    a, b, c, d = map(parse_keyframe, ["1,2,3,4", "0=1,2,3,4", "1,2,3,4", "0=end@4"])
    assert group_keyframes([a, b, c, d]) == [[a], [b, d], [c]]


@pytest.mark.parametrize(
    "text",
    [
        "# Take 2\n=a, b=1.5,2,3,4@7\n\n--box==a, b=end@2s\n",
        '\ufeffName,Frame,X,Y,W,H\r\n"\'=a, b",7,1.5,2,3,4\r\n,,,,,\r\n"\'=a, b",2s,,,,\r\n',
        "frame;target;x;y;w;h\n7;=a, b;1,5;2;3;4\n2s;=a, b;;;;",
    ],
)
def test_read_keyframes_accepts_lines_and_tables(tmp_path, text):
    (path := tmp_path / "boxes.txt").write_bytes(text.encode())
    expected = [Keyframe((1.5, 2, 3, 4), 7, "=a, b"), Keyframe(None, timedelta(seconds=2), "=a, b")]
    assert read_keyframes(path) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n", "no boxes"),
        ("1,2,3,4\n\n1,2", "line 3"),
        ('frame,x,y,w,h\n0,"1,200",2,3,4', "thousands"),
        ("frame;x;y;w;h\n0;1.200;2;3;4", "thousands"),
    ],
)
def test_read_keyframes_locates_error(tmp_path, text, message):
    (path := tmp_path / "boxes.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        read_keyframes(path)


def test_format_numbers_avoids_exponents():
    assert format_numbers([12_345_678, 2.0, 0.12349, -1e-9, True]) == "12345678,2,0.123,0,1"

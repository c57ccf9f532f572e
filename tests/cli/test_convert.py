import csv
import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import cv2
import numpy as np
import pytest
import supervision as sv
from pycocotools.coco import COCO

from siamjax.cli.main import main
from siamjax.io.box_files import read_tracks

NAME = '=a, "b" <c> $d {e} 球'
CELL = '"\'=a, ""b"" <c> $d {e} 球"'
# On 100x50 frames, target 0 crosses two edges and is lost on frame 2. Target 2 leaves the frame.
TRACKS = f"""frame,target,x,y,w,h,score,visible,name
0,0,-5,10,20,8,1,1,{CELL}
1,0,10.5,12,20,8,0.9,1,{CELL}
1,2,60,5,10,20,1,1,
2,0,11,12,20,8,0.1,0,{CELL}
2,2,101,5,10,20,0.8,1,
4,0,90,45,20,8,0.7,1,{CELL}
"""
EXPECTED = {
    (0, 0): [0, 10, 15, 8],
    (1, 0): [10.5, 12, 20, 8],
    (1, 2): [60, 5, 10, 20],
    (4, 0): [90, 45, 10, 5],
}


@pytest.fixture(autouse=True)
def write_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("tracks.csv").write_text(TRACKS, "utf-8")
    Path("frames").mkdir()
    for index in range(5):
        cv2.imwrite(f"frames/f{index}.png", np.full((50, 100, 3), (255, 0, 50 * index), np.uint8))


def run_convert(file_format, output, *flags, path="tracks.csv"):
    arguments = [path, "--source=frames", f"--format={file_format}", f"--out={output}", *flags]
    return main(["convert", *arguments])


def test_convert_writes_mot():
    assert run_convert("mot", "gt.txt") == 0
    assert np.loadtxt("gt.txt", delimiter=",").tolist() == [
        [1, 1, 1, 11, 15, 8, 1, 1, 1],
        [2, 1, 11.5, 13, 20, 8, 1, 1, 1],
        [2, 3, 61, 6, 10, 20, 1, 1, 1],
        [5, 1, 91, 46, 10, 5, 1, 1, 1],
    ]


def test_convert_writes_cvat_with_outside_boxes():
    assert run_convert("cvat", "clip.xml") == 0
    root, fields = ElementTree.parse("clip.xml"), ["frame", "outside", "xtl", "ytl", "xbr", "ybr"]
    assert [name.text for name in root.iterfind("meta/task/labels/label/name")] == [NAME, "object"]
    assert {
        (track.get("id"), track.get("label")): [[float(b.get(f)) for f in fields] for b in track]
        for track in root.iter("track")
    } == {
        ("0", NAME): [
            [0, 0, 0, 10, 15, 18],
            [1, 0, 10.5, 12, 30.5, 20],
            [2, 1, 10.5, 12, 30.5, 20],
            [4, 0, 90, 45, 100, 50],
        ],
        ("2", "object"): [[1, 0, 60, 5, 70, 25], [2, 1, 60, 5, 70, 25]],
    }


def test_convert_writes_coco():
    assert run_convert("coco", "coco.json") == 0
    coco = COCO("coco.json")
    assert {(a["image_id"], a["track_id"]): a["bbox"] for a in coco.anns.values()} == EXPECTED
    assert [a["area"] for a in coco.anns.values()] == [120, 160, 50, 200]
    assert [coco.cats[a["category_id"]]["name"] for a in coco.imgToAnns[1]] == [NAME, "object"]
    image = {"id": 4, "frame_id": 4, "file_name": "f4.png", "width": 100, "height": 50}
    assert (list(coco.imgs), coco.imgs[4]) == ([0, 1, 4], image)


@pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")  # pycocotools
def test_convert_writes_coco_masks_and_images():
    rng = np.random.default_rng(0)
    masks = {
        key: rng.random((50, 100)) < p for key, p in zip(EXPECTED, [0, 0.2, 0.8, 1], strict=True)
    }
    for (frame, target), mask in masks.items():
        Path(f"masks/{target}").mkdir(parents=True, exist_ok=True)
        cv2.imwrite(f"masks/{target}/{frame:06}.png", mask * np.uint8(255))
    assert run_convert("coco", "coco.json", "--masks=masks", "--images=images") == 0
    coco = COCO("coco.json")
    for annotation in coco.anns.values():
        mask = masks.pop((annotation["image_id"], annotation["track_id"]))
        np.testing.assert_array_equal(coco.annToMask(annotation), mask)
        assert annotation["area"] == mask.sum()
    assert not masks
    pixel = cv2.imread(f"images/{coco.imgs[4]['file_name']}")[0, 0]
    np.testing.assert_allclose(pixel, (255, 0, 200), atol=3)


@pytest.mark.parametrize(
    ("flags", "classes"), [([], [NAME, "target 2"]), (["--label=no"], ["no", "no"])]
)
def test_convert_writes_yolo(flags, classes):
    assert run_convert("yolo", "yolo", *flags) == 0
    dataset = sv.DetectionDataset.from_yolo("yolo/images", "yolo/labels", "yolo/data.yaml")
    rows = [
        (int(Path(path).stem), dataset.classes[class_index], sv.xyxy_to_xywh(corners[None])[0])
        for path, detections in sorted(dataset.annotations.items())
        for class_index, corners in zip(detections.class_id, detections.xyxy, strict=True)
    ]
    assert [row[:2] for row in rows] == [(f, classes[target > 0]) for f, target in EXPECTED]
    np.testing.assert_allclose([row[2] for row in rows], [*EXPECTED.values()], atol=1e-3)


def test_convert_writes_label_studio():
    assert run_convert("label-studio", "tasks.json") == 0
    (task,) = json.loads(Path("tasks.json").read_text())
    assert task["data"]["labels"] == [{"value": NAME}, {"value": "object"}]
    first, second = (region["value"] for region in task["predictions"][0]["result"])
    assert (first["labels"], first["framesCount"], second["labels"]) == ([NAME], 5, ["object"])
    fields = "frame", "enabled", "x", "y", "width", "height"
    assert [[k[f] for f in fields] for k in first["sequence"] + second["sequence"]] == [
        [1, True, 0, 20, 15, 16],
        [2, False, 10.5, 24, 20, 16],
        [5, False, 90, 90, 10, 10],
        [2, False, 60, 10, 10, 40],
    ]


@pytest.mark.parametrize(("file_format", "path"), [("mot", "gt.txt"), ("cvat", "clip.xml")])
def test_convert_round_trips_through_csv(file_format, path):
    assert run_convert(file_format, path) == run_convert("csv", "back.csv", path=path) == 0
    with Path("back.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    boxes = {(int(r["frame"]), int(r["target"])): [float(r[key]) for key in "xywh"] for r in rows}
    assert boxes == EXPECTED
    if file_format == "cvat":
        assert rows[0]["name"] == f"'{NAME}"
        assert [track.name for track in read_tracks(Path("back.csv")).values()] == [NAME, ""]


def test_convert_reads_one_based_box_file():
    Path("boxes.txt").write_text("11,21,5,6\n0,0,0,0\n12,21,5,6\n")
    assert run_convert("csv", "out.csv", path="boxes.txt") == 0
    assert Path("out.csv").read_text().split()[1:] == [
        "0,0,10.000,20.000,5.000,6.000,,1",
        "2,0,11.000,20.000,5.000,6.000,,1",
    ]


@pytest.mark.parametrize("file_format", ["mot", "cvat", "coco", "label-studio"])
def test_convert_replaces_only_its_own_output(file_format, capsys):
    assert run_convert(file_format, "out") == run_convert(file_format, "out") == 0
    Path("out").write_bytes(Path("out").read_bytes().replace(b"10.", b"11."))
    assert run_convert(file_format, "out") == 2
    assert "has been edited" in capsys.readouterr().err
    Path("out").write_text("1,1,5,5,5,5,1,1,1\n")
    assert run_convert(file_format, "out") == 2
    assert "--overwrite" in capsys.readouterr().err
    assert Path("out").read_text() == "1,1,5,5,5,5,1,1,1\n"
    assert run_convert(file_format, "out", "--overwrite") == 0


@pytest.mark.parametrize(
    ("row", "arguments", "message"),
    [
        ("", ["cocoo", "out"], "'coco'"),
        ("", ["mot", "out", "--masks=masks"], "expected coco"),
        ("", ["mot", "out", "--source="], "--source is missing"),
        ("", ["csv", "tracks.csv", "--overwrite"], "would overwrite the input"),
        ("", ["yolo", "frames"], "new or empty directory"),
        ("", ["coco", "out", "--masks=masks", "--images=images"], "000000.png"),
        ("5,0,1,1,5,5,1,1,", ["mot", "out"], "frame 5, but --source has 5 frames"),
        ("3,1,1e30,1,5,5,1,1,", ["mot", "out"], "coordinate 1e+30"),
        ("3,1,1,1,5,5,1,1,a\x07", ["cvat", "out"], "control characters"),
    ],
)
def test_convert_rejects_invalid_input_without_writing(row, arguments, message, capsys):
    Path("tracks.csv").write_text(TRACKS + row, "utf-8")
    before = set(Path().rglob("*"))
    assert run_convert(*arguments) == 2
    assert message in capsys.readouterr().err
    assert set(Path().rglob("*")) == before


def test_convert_and_analyze_import_no_jax():
    program = (
        "import sys; sys.modules['jax'] = None; from siamjax.cli.main import main\n"
        "assert not main('convert tracks.csv --source=frames --format=yolo --out=out'.split())\n"
        "assert not main('analyze tracks.csv --source=frames --fps=9 --plot=a.png'.split())"
    )
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr

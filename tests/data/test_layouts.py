"""A minimal copy of each layout. An image's gray level equals its file number."""

import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest

from siamjax.data.layouts import read_dataset
from siamjax.data.splits import SPLITS, list_split_members
from siamjax.errors import InputError

ROW = "5,3,8,6\n"


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_file(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text if isinstance(text, str) else json.dumps(text))


def write_images(pattern, numbers):
    Path(pattern).parent.mkdir(parents=True, exist_ok=True)
    for number in numbers:
        cv2.imencode(".png", np.full((16, 24), number % 256, np.uint8))[1].tofile(pattern % number)


def write_video(path, length):
    writer = cv2.VideoWriter(path, cv2.VideoWriter.fourcc(*"FFV1"), 30, (24, 16))
    for number in range(length):
        writer.write(np.full((16, 24, 3), number, np.uint8))
    writer.release()


def read_frame_numbers(sequence, indices=None):
    return [int(frame[0, 0, 0]) for frame in sequence.frames(indices)]


def get_names(dataset):
    return [sequence.name for sequence in dataset.sequences]


def test_split_lists_match_published_counts():
    counts = {name: len(list_split_members(name)) for name in SPLITS if list_split_members(name)}
    assert len(counts) == 11
    assert counts == {name: SPLITS[name].sequence_count for name in counts}
    totals = [
        sum(list_split_members(name).values()) for name in ("otb100", "uav123", "uav20l", "vot2018")
    ]
    assert totals == [59_040, 112_578, 58_670, 21_356]


def test_otb_handles_special_sequences_and_subsets():
    write_file("David/groundtruth_rect.txt", ROW * 2)
    write_images("David/img/%04d.jpg", range(298, 303))
    for name in ("Jogging/groundtruth_rect.1", "Jogging/groundtruth_rect.2"):
        write_file(f"{name}.txt", ROW)
    write_file("Human4/groundtruth_rect.1.txt", "")
    write_file("Human4/groundtruth_rect.2.txt", ROW)
    write_file("Tiger1/groundtruth_rect.txt", ROW * 354)
    write_file("attributes.json", {"Jogging.2": ["OCC"]})
    dataset = read_dataset(".")
    david, _, _, jogging, tiger = dataset.sequences
    assert dataset.layout == "otb"
    assert get_names(dataset) == ["David", "Human4-2", "Jogging-1", "Jogging-2", "Tiger1"]
    assert david.boxes[0].tolist() == [4, 2, 8, 6]
    assert (read_frame_numbers(david), tiger.start, jogging.attributes) == ([44, 45], 5, ("OCC",))
    assert get_names(read_dataset(".", "tb50")) == ["David", "Human4-2"]
    assert get_names(read_dataset(".", only=["jogging_1"])) == ["Jogging-1"]
    with pytest.raises(InputError, match="no split 'otb50'; expected one of otb100, otb2013, tb50"):
        read_dataset(".", "otb50")


def test_dtb70_is_identified_by_sequence_names():
    for name in ("Basketball", "Zebra"):
        write_file(f"{name}/groundtruth_rect.txt", ROW)
    assert read_dataset(".").layout == "dtb70"


def test_tcolor_reads_annotated_frame_range():
    write_file("Ball_ce1/Ball_ce1_gt.txt", ROW * 2)
    write_file("Ball_ce1/Ball_ce1_frames.txt", "3,4")
    write_images("Ball_ce1/img/%04d.jpg", range(1, 6))
    assert read_frame_numbers(read_dataset(".").sequences[0]) == [3, 4]


def test_nfs_subsamples_240_fps_annotation():
    for fps, count in ((30, 3), (240, 26)):
        write_file(
            f"bee/{fps}/bee.txt",
            "".join(f'0 {i} 2 {i + 8} 8 {i} 0 0 1 "a bee"\n' for i in range(25)),
        )
        write_images(f"bee/{fps}/bee/%05d.jpg", range(count))
    slow, fast = (read_dataset(".", split).sequences[0] for split in (None, "nfs240"))
    assert slow.boxes.tolist() == [[0, 2, 8, 6], [8, 2, 8, 6], [16, 2, 8, 6]]
    assert read_frame_numbers(fast) == list(range(25))


def test_uav_reads_segments_of_one_video():
    write_file("anno/UAV123/car16_2.txt", ROW + "NaN,NaN,NaN,NaN\n")
    write_file("anno/UAV123/att/car16_2.txt", "1,0,0,0,0,0,0,0,0,0,0,1")
    write_file("anno/UAV20L/car16.txt", ROW)
    write_images("data_seq/UAV123/car16/%06d.jpg", [1, 414, 415, 416])
    (part,) = read_dataset(".").sequences
    assert (read_frame_numbers(part), part.valid.tolist()) == (
        [415 - 256, 416 - 256],
        [True, False],
    )
    assert part.attributes == ("SV", "SOB")
    assert read_frame_numbers(read_dataset(".", "uav20l").sequences[0]) == [1]


def test_got10k_reads_each_split():
    for part in ("Train", "Val"):
        directory = f"{part.lower()}/GOT-10k_{part}_000001"
        write_file(f"{directory}/groundtruth.txt", ROW * 2)
        write_file(f"{directory}/cover.label", "8\n0\n")
        write_file(f"{directory}/meta_info.ini", "[METAINFO]\nresolution: (24, 16)")
    write_file("test/GOT-10k_Test_000001/groundtruth.txt", ROW)
    write_images("test/GOT-10k_Test_000001/%08d.jpg", [1, 2, 3])
    (val,) = read_dataset(".").sequences
    assert (val.name, val.size, val.valid.tolist()) == ("GOT-10k_Val_000001", (24, 16), [1, 0])
    assert get_names(read_dataset(".", training=True)) == ["GOT-10k_Train_000001"]
    for dataset in (read_dataset(".", "test"), read_dataset("test")):
        assert dataset.split.withheld and dataset.sequences[0].valid.tolist() == [1, 0, 0]


def test_lasot_excludes_test_videos_from_training():
    for name in ("rubicCube-1", "rubicCube-2", "atv-1"):
        directory = f"{name[:-2]}/{name}"
        write_file(f"{directory}/groundtruth.txt", ROW * 3)
        write_file(f"{directory}/full_occlusion.txt", "0,1,0")
        write_file(f"{directory}/out_of_view.txt", "0,0,1")
    assert get_names(read_dataset(".")) == ["rubicCube-1"]
    assert get_names(read_dataset(".", training=True)) == ["rubicCube-2"]
    assert read_dataset(".", "extension").sequences[0].valid.tolist() == [True, False, False]


def test_trackingnet_reads_directories_and_zips():
    write_file("TRAIN_0/anno/-a_0.txt", ROW * 11)
    write_images("TRAIN_0/frames/-a_0/%d.jpg", range(11))
    write_file("TEST/anno/b_0.txt", ROW)
    shutil.make_archive("TEST/zips/b_0", "zip", "TRAIN_0/frames/-a_0")
    for dataset in (read_dataset(".", training=True), read_dataset("."), read_dataset("TEST")):
        assert read_frame_numbers(dataset.sequences[0]) == list(range(11))


def test_tnl2k_marks_absence_with_zeros():
    write_file("Cat_video/groundtruth.txt", ROW + "0,0,0,0\n")
    write_file("Cat_video/language.txt", "the cat")
    write_images("Cat_video/imgs/f%d.png", [9, 10])
    dataset = read_dataset(".")
    (cat,) = dataset.sequences
    assert (dataset.layout, read_frame_numbers(cat), cat.valid.tolist()) == (
        "tnl2k",
        [9, 10],
        [True, False],
    )


@pytest.mark.parametrize(
    ("name", "rows", "anchors", "split"),
    [
        ("agility", "0,0,4,0,4,2,0,2\n" * 2, None, "vot2019"),
        ("tiger", ROW * 2, None, "vot"),
        ("tiger", ROW + "nan,nan,nan,nan\n", None, "votlt"),
        ("tiger", "m2,1,3,2,1,4,1\n" * 2, "1\n", "vot2020"),
    ],
)
def test_vot_detects_edition(name, rows, anchors, split):
    write_file(f"data/{name}/groundtruth.txt", rows)
    write_images(f"data/{name}/color/%08d.jpg", [1, 2])
    if anchors:
        write_file(f"data/{name}/anchor.value", anchors)
    dataset = read_dataset("data")
    assert (dataset.split.name, read_frame_numbers(dataset.sequences[0], [1, 0])) == (split, [2, 1])


def test_pysot_reads_json():
    write_images("bear-2/%d.jpg", [1, 2])
    bear = {"img_names": ["bear-2/1.jpg", "bear-2/2.jpg"], "gt_rect": [[5, 3, 8, 6]] * 2}
    write_file("LaSOT.json", {"bear-2": bear | {"absent": [1, 0], "attr": ["Rotation"]}})
    for dataset in (read_dataset("."), read_dataset("LaSOT.json")):
        (actual,) = dataset.sequences
        assert (dataset.layout, read_frame_numbers(actual), actual.valid.tolist()) == (
            "lasot",
            [1, 2],
            [1, 0],
        )


def test_vid_preserves_gaps():
    sides = "<bndbox><xmax>9</xmax><xmin>2</xmin><ymax>5</ymax><ymin>1</ymin></bndbox>"
    for frame, tracks in enumerate([[1], [0], [], [0]]):
        objects = "".join(f"<object><trackid>{track}</trackid>{sides}</object>" for track in tracks)
        write_file(
            f"Annotations/VID/train/a/v/{frame:06d}.xml", f"<annotation>{objects}</annotation>"
        )
    write_images("Data/VID/train/a/v/%06d.JPEG", range(4))
    (track,) = read_dataset(".").sequences
    assert (read_frame_numbers(track), track.valid.tolist()) == ([1, 2, 3], [True, False, True])
    assert track.boxes[0].tolist() == [2, 1, 8, 5]


def test_coco_skips_crowds_and_empty_boxes():
    items = [{"bbox": [5, 3, 8, 6]}, {"bbox": [5, 3, 0, 6]}, {"bbox": [1, 1, 9, 9], "iscrowd": 1}]
    items = [item | {"id": number, "image_id": 4} for number, item in enumerate(items)]
    content = {"images": [{"id": 4, "file_name": "7.jpg"}], "annotations": items}
    write_file("annotations/instances_train2017.json", content)
    write_images("train2017/%d.jpg", [7])
    (sequence,) = read_dataset(".").sequences
    assert (sequence.boxes.tolist(), read_frame_numbers(sequence)) == ([[5, 3, 8, 6]], [7])


def test_ytbb_converts_fractions_to_pixels():
    rows = ["v,0,7,cat,0,present,0.25,0.75,0.5,1", "v,1000,7,cat,0,absent,-1,-1,-1,-1"]
    write_file("yt_bb_detection_train.csv", "\n".join([*rows, rows[0].replace("v", "gone")]))
    write_file("frames/sizes.csv", "v,24,16")
    write_images("frames/v/%d.jpg", [0, 1000])
    (cat,) = read_dataset(".").sequences
    assert (cat.boxes[0].tolist(), cat.valid.tolist()) == ([6, 8, 12, 8], [True, False])
    assert read_frame_numbers(cat) == [0, 1000 % 256]


def test_sequence_frames_supports_any_order():
    write_video("Dog.MKV", 6)
    write_file("Dog.TXT", ROW * 6)
    write_file("README.txt", "My clips.")
    dataset = read_dataset(".")
    (dog,) = dataset.sequences
    assert dataset.layout == "custom"  # OTB's Dog has another length.
    assert (read_frame_numbers(dog), read_frame_numbers(dog, [4, 1, 4, 0])) == (
        [0, 1, 2, 3, 4, 5],
        [4, 1, 4, 0],
    )


@pytest.mark.parametrize("rows", [4, 6])
@pytest.mark.parametrize("box_file", ["clip.txt", "a.txt", "a/gt.csv", "a/a.txt"])
def test_sequence_frames_reports_row_count_mismatch(box_file, rows):
    write_video("clip.mkv", 5) if box_file == "clip.txt" else write_images("a/%d.png", range(5))
    write_file(box_file, ROW * rows)
    with pytest.raises(InputError, match=f"{box_file} has {rows} rows, but .* has 5 frames"):
        read_frame_numbers(read_dataset(".").sequences[0])


def test_read_dataset_makes_sequence_per_target_of_track_output():
    write_video("clip.mkv", 5)
    rows = "0,0,5,3,8,6,1,1\n1,0,9,9,8,6,0,0\n3,0,5,3,8,6,1,1\n3,1,7,2,8,6,1,1\n4,1,7,2,8,6,1,1"
    write_file("clip.csv", f"frame,target,x,y,w,h,score,visible\n{rows}")
    first, second = read_dataset(".", training=True).sequences
    assert (first.name, first.valid.tolist()) == ("clip-0", [1, 0, 0, 1, 0])
    assert (second.name, second.valid.tolist()) == ("clip-1", [0, 0, 0, 1, 1])
    assert (second.boxes[3].tolist(), read_frame_numbers(second, [3])) == ([7, 2, 8, 6], [3])
    assert get_names(read_dataset(".", only=["clip-1"])) == ["clip-1"]
    write_file("clip-1.txt", ROW)
    with pytest.raises(InputError, match="2 sequences named 'clip-1'"):
        read_dataset(".")


def test_read_dataset_raises_unless_keep_going():
    write_file("good.txt", ROW)
    write_file("bad.txt", "1,2,3")
    write_video("unlabelled.mkv", 1)
    with pytest.raises(InputError, match=r"bad\.txt"):
        read_dataset(".")
    dataset = read_dataset(".", keep_going=True)
    assert (get_names(dataset), list(dataset.problems)) == (["good"], ["bad", "unlabelled"])


def test_read_dataset_lists_expected_layouts():
    Path("empty").mkdir()
    with pytest.raises(InputError, match=r"in 'empty'.*NAME\.mp4.*groundtruth_rect.*UAV123"):
        read_dataset("empty")
    write_file("clip.txt", ROW)
    with pytest.raises(InputError, match="is a file; expected a dataset directory"):
        read_dataset("clip.txt")


def test_read_dataset_identifies_otb_videos(shared_directory):
    dataset = read_dataset(shared_directory / "data" / "otb-dev")
    assert (dataset.layout, sum(map(len, dataset.sequences))) == ("otb", 11_269)

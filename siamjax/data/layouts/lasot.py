"""LaSOT and its extension, with or without the class directories."""

from collections.abc import Iterator
from pathlib import Path

from siamjax.data.frame_sources import ImageDirectory
from siamjax.data.layouts.attributes import read_attribute_flags
from siamjax.data.layouts.common import Entry, find_paths, make_entry, read_per_frame
from siamjax.data.sequence import Sequence
from siamjax.data.splits import list_split_members, normalize_sequence_name
from siamjax.io.box_files import read_boxes
from siamjax.io.text_files import read_lines

EXPECTED_FILES = "CLASS/CLASS-NUMBER/full_occlusion.txt (LaSOT)"


def find_entries(root: Path) -> list[Entry]:
    pattern = "*-*/full_occlusion.txt"
    if not (flag_paths := find_paths(root, pattern) or find_paths(root, f"*/{pattern}")):
        return []
    official_names = list_split_members("lasot-test")
    classes = {name.rpartition("-")[0] for name in official_names}
    list_path = root / "testing_set.txt"
    test_names = read_lines(list_path) if list_path.exists() else official_names
    test_keys = set(map(normalize_sequence_name, test_names))

    def get_split(name: str) -> str:
        if (name := normalize_sequence_name(name)) in test_keys:
            return "lasot-test"
        return "lasot-train" if name.rpartition("-")[0] in classes else "lasot-extension"

    directories = [path.parent for path in flag_paths]
    return [make_entry(get_split(d.name), d.name, _read_sequences, d, root) for d in directories]


def _read_sequences(name: str, directory: Path, root: Path) -> Iterator[Sequence]:
    path = directory / "groundtruth.txt"
    boxes = read_boxes(path)
    occluded = read_per_frame(directory / "full_occlusion.txt", len(boxes)) > 0
    out_of_view = read_per_frame(directory / "out_of_view.txt", len(boxes)) > 0
    source = ImageDirectory(directory / "img")
    attributes = read_attribute_flags(root, name, "lasot-test")
    yield Sequence(name, boxes, source, path, occluded | out_of_view, attributes=attributes)

"""One directory per video, with its images and box files: OTB, DTB70, TNL2K and custom data."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path

from siamjax.data.frame_sources import ImageDirectory
from siamjax.data.layouts import common
from siamjax.data.layouts.attributes import read_attribute_flags
from siamjax.data.sequence import Sequence
from siamjax.data.splits import SPLITS, match_splits
from siamjax.io.images import list_images

EXPECTED_FILES = "NAME/groundtruth.txt or NAME/groundtruth_rect.txt (OTB, DTB70, TNL2K or custom)"

_BOX_FILE_STEMS = ("groundtruth_rect", "groundtruth", "gt", "boxes", "annotations", "{}", "{}_gt")
# OTB annotates only part of these videos, starting at the image with this number.
_OTB_FIRST_IMAGES = {"David": 300, "Diving": 1, "Football1": 1, "Freeman3": 1, "Freeman4": 1}


def find_entries(root: Path) -> list[common.Entry]:
    is_mot_sequence = (root / "img1").is_dir() and (root / "gt").is_dir()
    subdirectories = [] if is_mot_sequence else common.list_subdirectories(root)
    files_by_video = {path: _find_box_files(path) for path in subdirectories}
    if not any(files_by_video.values()):  # `root` may be a single video's directory.
        files_by_video = {root: _find_box_files(root) if list_images(_find_images(root)) else {}}
    files = {name: path for targets in files_by_video.values() for name, path in targets.items()}
    if not files:
        return []
    if any(path.with_name("language.txt").exists() for path in files.values()):
        split = "tnl2k-train" if "train" in root.resolve().name.lower() else "tnl2k"
    elif all("_rect" in path.name for path in files.values()):
        split = next(iter(match_splits(files, ("otb100", "dtb70"))), "custom")
    else:
        split = common.identify_split(files)
    # Images without a box file are listed too, so that they are reported instead of skipped.
    for directory, targets in files_by_video.items():
        if not targets and list_images(_find_images(directory)):
            files[directory.name] = directory / "groundtruth.txt"
    return [common.make_entry(split, name, _read_sequences, files[name], split) for name in files]


def _find_box_files(directory: Path) -> dict[str, Path]:
    """Returns the box files by sequence name. Several files are numbered, as in `gt.1.txt`."""
    name = directory.resolve().name if directory.name in ("", "..") else directory.name
    stems, files = [stem.format(name).casefold() for stem in _BOX_FILE_STEMS], dict[str, Path]()
    for path in common.list_box_files(directory) + common.list_box_files(directory / "gt"):
        stem, _, number = path.stem.casefold().rpartition(".")
        if path.stem.casefold() in stems:
            common.add_box_file(files, name, path)
        # Human4 has two numbered files, of which the first is empty.
        elif stem in stems and number.isdecimal() and path.read_bytes().strip():
            common.add_box_file(files, f"{name}-{number}", path)
    return files


def _find_images(directory: Path) -> Path:
    return common.find_subdirectory(directory, "img", "img1", "imgs", "images", "frames")


def _read_sequences(name: str, path: Path, split: str) -> Iterator[Sequence]:
    first_image = _OTB_FIRST_IMAGES.get(name) if SPLITS[split].layout == "otb" else None
    is_mot = path.parent.name == "gt" and not list_images(_find_images(path.parent))
    directory = path.parents[is_mot]  # MOTChallenge has NAME/gt/gt.txt and NAME/img1.
    source = ImageDirectory(_find_images(directory), first_image)
    attributes = read_attribute_flags(directory.parent, name, split)
    for sequence in common.read_targets(name, path, source, split):
        yield dataclasses.replace(sequence, attributes=attributes)

"""Detects a dataset's layout and reads its annotations.

Each layout is a module with `EXPECTED_FILES`, a description for error messages, and
`find_entries(root)`, which lists the videos without reading their annotations.
"""

import dataclasses
import importlib
import os
from collections import Counter
from collections.abc import Collection
from pathlib import Path

from siamjax.data.layouts.attributes import read_attributes
from siamjax.data.layouts.common import Entry
from siamjax.data.sequence import Dataset, Sequence
from siamjax.data.splits import SPLITS, list_split_members, normalize_sequence_name
from siamjax.errors import InputError

__all__ = ["read_dataset"]

# Most specific first, because many layouts have a `groundtruth.txt` in each directory.
_LAYOUT_NAMES = "uav trackingnet vid coco ytbb got10k lasot nfs tcolor pysot vot directories flat"
_LAYOUTS = {name: importlib.import_module(f"{__name__}.{name}") for name in _LAYOUT_NAMES.split()}


def read_dataset(
    path: str | os.PathLike[str],
    split: str | None = None,
    *,
    training: bool = False,
    only: Collection[str] = (),
    attributes: str | os.PathLike[str] | None = None,
    keep_going: bool = False,
) -> Dataset:
    """Reads the annotations of a dataset in any known layout, without opening an image.

        dataset = read_dataset("LaSOT", training=True)
        dataset.layout, len(dataset.sequences)  # "lasot", 1120

    Args:
        path: the dataset's directory, or one of pysot's JSON files.
        split: a name in `siamjax.data.splits.SPLITS`, or its last word, such as `test`.
        training: if `split` is None, prefer the training split to the evaluation split.
        only: the names of the sequences or videos to read; by default all.
        attributes: a JSON file that maps each sequence's name to a list of attributes.
        keep_going: record unreadable sequences in `Dataset.problems` instead of raising.
    """
    root = Path(path)
    entries = _select_split(root, _find_entries(root), split, training)
    selected_split, attributes_by_name = SPLITS[entries[0].split], read_attributes(root, attributes)
    names = {normalize_sequence_name(name): name for name in only}
    # `NAME-TARGET` selects one target of the entry `NAME`.
    entry_names = {*names, *(name.rpartition("-")[0] for name in names)}
    sequences, problems, matched, unselected_count = [], {}, set(), 0
    for entry in entries:
        if names and normalize_sequence_name(entry.name) not in entry_names:
            unselected_count += 1
            continue
        try:
            for sequence in entry.read():
                if names and not (keys := names.keys() & _get_name_keys(entry, sequence)):
                    unselected_count += 1
                    continue
                matched |= keys if names else set()
                sequences.append(_convert(sequence, selected_split.origin, attributes_by_name))
        except InputError as error:
            if not keep_going:
                raise
            problems[entry.name] = str(error)
            matched.add(normalize_sequence_name(entry.name))
    if unknown := [name for key, name in names.items() if key not in matched]:
        raise InputError(
            f"{root} has no sequence {unknown[0]!r}; expected a name such as {entries[0].name!r}."
        )
    if not sequences:
        raise InputError(next(iter(problems.values()), f"{root} has no annotated target."))
    ((name, count),) = Counter(sequence.name for sequence in sequences).most_common(1)
    if count > 1 and selected_split.layout == "custom":
        raise InputError(f"{root} has {count} sequences named {name!r}; expected distinct names.")
    directory = root if root.is_dir() else root.parent
    return Dataset(directory, selected_split, tuple(sequences), problems, unselected_count)


def _find_entries(root: Path) -> list[Entry]:
    if not root.exists():
        raise InputError(f"{str(root)!r} does not exist; expected a dataset directory.")
    for layout in _LAYOUTS.values() if root.is_dir() else [_LAYOUTS["pysot"]]:
        if entries := layout.find_entries(root):
            return entries
    if not root.is_dir():
        raise InputError(f"{str(root)!r} is a file; expected a dataset directory or pysot's JSON.")
    expected = "; ".join(layout.EXPECTED_FILES for layout in reversed(_LAYOUTS.values()))
    raise InputError(f"Found no dataset in {str(root)!r}; expected one of: {expected}.")


def _select_split(root: Path, entries: list[Entry], name: str | None, train: bool) -> list[Entry]:
    present = sorted({entry.split for entry in entries}, key=list(SPLITS).index)
    if name is None:
        name = next((split for split in present if SPLITS[split].training == train), present[0])
    layout = SPLITS[present[0]].layout
    name = next((s for s in (name.lower(), f"{layout}-{name.lower()}") if s in SPLITS), name)
    if name in present:
        return [entry for entry in entries if entry.split == name]
    # OTB's smaller splits are subsets of OTB-100, and a VOT directory may not identify its edition.
    related = [s for s in SPLITS if SPLITS[s].layout == layout and layout in ("otb", "vot")]
    if name in related:
        members = list_split_members(name)
        if subset := [
            e for e in entries if not members or normalize_sequence_name(e.name) in members
        ]:
            return [entry._replace(split=name) for entry in subset]
    known = ", ".join(split for split in dict.fromkeys(present + related) if split != name)
    raise InputError(f"{root} has no split {name!r}; expected one of {known}.")


def _get_name_keys(entry: Entry, sequence: Sequence) -> set[str]:
    return {normalize_sequence_name(entry.name), normalize_sequence_name(sequence.name)}


def _convert(sequence: Sequence, origin: int, attributes: dict[str, tuple[str, ...]]) -> Sequence:
    """Converts the boxes from pixel origin `origin` to 0, and applies the JSON attributes."""
    if not origin and not attributes:
        return sequence
    return dataclasses.replace(
        sequence,
        boxes=sequence.boxes - (origin, origin, 0, 0),
        attributes=attributes.get(normalize_sequence_name(sequence.name), sequence.attributes),
    )

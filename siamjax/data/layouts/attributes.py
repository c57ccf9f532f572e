"""Sequence attributes, from a JSON file or from the toolkits' flag files."""

import os
from pathlib import Path

from siamjax.data.splits import SPLITS, normalize_sequence_name
from siamjax.errors import InputError
from siamjax.io.text_files import read_json, read_values

# The meaning of each flag in `att/NAME.txt`, which the files themselves do not state.
_FLAG_NAMES = {
    "dtb70": "SV ARV OCC DEF FCM IPR OPR OV BC SOA MB",
    "lasot": "IV POC DEF MB CM ROT BC VC SV FOC FM OV LR ARC",
    "otb": "IV OPR SV OCC DEF MB FM IPR OV BC LR",
    "tcolor128": "IV OPR SV OCC DEF MB FM IPR OV BC LR",
    "tnl2k": "CM ROT DEF FOC IV OV POC VC SV BC MB ARC LR FM AS TC MS",
    "uav": "SV ARC LR FM FOC POC OV BC IV VC CM SOB",
}


def read_attributes(root: Path, path: str | os.PathLike[str] | None) -> dict[str, tuple[str, ...]]:
    """Returns attributes by normalized name, from `path` or else a file in or beside `root`."""
    sibling = Path(os.path.normpath(root / os.pardir), f"{root.resolve().name}_attributes.json")
    path = path or next(filter(Path.is_file, (root / "attributes.json", sibling)), None)
    if path is None:
        return {}
    content = read_json(Path(path))
    for name, labels in content.items():
        if not isinstance(labels, list):
            raise InputError(f"{path} maps {name!r} to {labels!r}; expected a list of attributes.")
    return {
        normalize_sequence_name(name): tuple(map(str, labels)) for name, labels in content.items()
    }


def read_attribute_flags(directory: Path, name: str, split: str) -> tuple[str, ...]:
    """Returns the attributes flagged in `directory/att`; empty if the sequence has no file."""
    flag_names = _FLAG_NAMES.get(SPLITS[split].layout, "").split()
    paths = (directory / "att" / f"{name}.txt", directory / "att" / f"{name}_attribute.txt")
    path = next(filter(Path.is_file, paths), None)
    if path is None or not flag_names:
        return ()
    flags = read_values(path)
    if len(flags) == 1:  # Two of TColor-128's files contain a single placeholder value.
        return ()
    if len(flags) != len(flag_names):
        raise InputError(f"{path} has {len(flags)} flags; expected {len(flag_names)}.")
    return tuple(flag_name for flag_name, flag in zip(flag_names, flags, strict=True) if flag)

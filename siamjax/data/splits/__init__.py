"""The published splits: their names, conventions and members.

`NAME.txt` beside this module lists a split's sequences, with frame counts where known.
"""

import functools
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from importlib import resources


@dataclass(frozen=True)
class Split:
    """A part of a dataset that is scored, or trained on, as a whole.

    Attributes:
        name: the value of `--split`.
        sequence_count: the number of sequences in a complete copy; None if it is not fixed.
        origin: the coordinate of the first pixel in its files, 0 or 1.
        protocol: the name of the benchmark's official protocol.
        eao_lengths: the inclusive range of run lengths in VOT's expected average overlap.
        training: whether it is a training split.
        withheld: whether only the first box is public, so a server computes the scores.
    """

    name: str
    layout: str
    title: str
    sequence_count: int | None = None
    origin: int = 1
    protocol: str = "ope"
    eao_lengths: tuple[int, int] | None = None
    training: bool = False
    withheld: bool = False


def _make_vot_split(name: str, title: str, count: int | None, protocol: str, *eao: int) -> Split:
    return Split(name, "vot", title, count, 0, protocol, (eao[0], eao[1]) if eao else None)


# If a directory contains several splits, the first listed here is the default.
SPLITS = {
    split.name: split
    for split in (
        Split("otb100", "otb", "OTB-100", 100),
        Split("otb2013", "otb", "OTB-2013", 51),
        Split("tb50", "otb", "TB-50", 50),
        Split("dtb70", "dtb70", "DTB70", 70),
        Split("tcolor128", "tcolor128", "TColor-128", 129),
        Split("nfs30", "nfs", "NfS at 30 fps", 100, origin=0),
        Split("nfs240", "nfs", "NfS at 240 fps", 100, origin=0),
        Split("uav123", "uav", "UAV123", 123),
        Split("uav20l", "uav", "UAV20L", 20),
        _make_vot_split("vot2016", "VOT2016", 60, "reset", 108, 371),
        _make_vot_split("vot2018", "VOT2017/2018", 60, "reset", 100, 356),
        _make_vot_split("vot2019", "VOT2019", 60, "reset", 46, 291),
        _make_vot_split("vot", "VOT, edition unknown", None, "reset"),
        _make_vot_split("vot2020", "VOT2020/2021", 60, "anchor", 115, 755),
        _make_vot_split("vot2022", "VOT2022", 62, "anchor", 115, 755),
        _make_vot_split("votlt2018", "VOT-LT2018", 35, "longterm"),
        _make_vot_split("votlt", "VOT-LT2019 to 2022", 50, "longterm"),
        Split("got10k-val", "got10k", "GOT-10k val", 180, origin=0),
        Split("got10k-test", "got10k", "GOT-10k test", 180, origin=0, withheld=True),
        Split("got10k-train", "got10k", "GOT-10k train", 9335, origin=0, training=True),
        Split("lasot-test", "lasot", "LaSOT test", 280),
        Split("lasot-extension", "lasot", "LaSOT extension", 150),
        Split("lasot-train", "lasot", "LaSOT train", 1120, training=True),
        Split("trackingnet-test", "trackingnet", "TrackingNet test", 511, origin=0, withheld=True),
        Split("trackingnet-train", "trackingnet", "TrackingNet train", origin=0, training=True),
        Split("tnl2k", "tnl2k", "TNL2K test", 700),
        Split("tnl2k-train", "tnl2k", "TNL2K train", 1300, training=True),
        Split("vid-val", "vid", "ImageNet VID val", origin=0),
        Split("vid-train", "vid", "ImageNet VID train", origin=0, training=True),
        Split("coco-val", "coco", "COCO val", origin=0),
        Split("coco-train", "coco", "COCO train", origin=0, training=True),
        Split("ytbb-val", "ytbb", "YT-BB validation", origin=0),
        Split("ytbb-train", "ytbb", "YT-BB train", origin=0, training=True),
        Split("custom", "custom", "Custom dataset"),
    )
}


def normalize_sequence_name(name: str) -> str:
    """Maps the toolkits' spellings `Jogging-1`, `Jogging.1` and `Jogging_1` to one key."""
    name = re.sub(r"[._](\d)$", r"-\1", re.sub("^(uav|nfs)_", "", name.casefold()))
    return "human4-2" if name == "human4" else name


@functools.cache
def list_split_members(split: str) -> dict[str, int | None]:
    """Returns frame counts by normalized sequence name; empty if the split has no list."""
    path = resources.files(__name__) / f"{split}.txt"
    rows = map(str.split, path.read_text("utf-8").splitlines()) if path.is_file() else ()
    return {
        normalize_sequence_name(name): int(frames[0]) if frames else None for name, *frames in rows
    }


def match_splits(names: Collection[str], candidates: Iterable[str]) -> list[str]:
    """Returns the `candidates` that contain the most of `names`, if that is over half of them."""
    normalized_names = set(map(normalize_sequence_name, names))
    match_counts = {
        split: len(normalized_names & list_split_members(split).keys()) for split in candidates
    }
    max_count = max(match_counts.values())
    return [split for split, count in match_counts.items() if count == max_count > len(names) / 2]

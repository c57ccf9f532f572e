"""Benchmark protocols: when a tracker is started and restarted, and how it is scored."""

from siamjax.data.splits import Split
from siamjax.errors import InputError
from siamjax.evaluation.protocols.anchor import Anchor
from siamjax.evaluation.protocols.base import Protocol
from siamjax.evaluation.protocols.longterm import LongTerm
from siamjax.evaluation.protocols.one_pass import OnePass, Spatial, Temporal
from siamjax.evaluation.protocols.reset import Reset

__all__ = ["PROTOCOLS", "Protocol", "choose_protocol"]

PROTOCOLS = {cls.name: cls for cls in (OnePass, Temporal, Spatial, Reset, Anchor, LongTerm)}

# One-pass modes by layout. DTB70, TColor-128 and UAV123 use OTB's toolkit, and TNL2K uses LaSOT's.
_OFFICIAL_MODES = {"got10k": "got10k", "trackingnet": "trackingnet"}
_OFFICIAL_MODES |= dict.fromkeys(["otb", "dtb70", "tcolor128", "uav"], "otb")
_OFFICIAL_MODES |= dict.fromkeys(["lasot", "tnl2k"], "lasot")


def choose_protocol(split: Split, name: str | None = None, mode: str | None = None) -> Protocol:
    """Returns the protocol `name` in `mode`; each defaults to the benchmark's official one."""
    name = (name or split.protocol).lower()
    known = ["ope"] if split.withheld else list(PROTOCOLS)
    if name not in known:
        raise InputError(f"{split.title} has no protocol {name!r}; expected {', '.join(known)}.")
    modes = PROTOCOLS[name].modes
    official_mode = _OFFICIAL_MODES.get(split.layout, "")
    mode = (mode or (official_mode if official_mode in modes else modes[0])).lower()
    if mode not in modes:
        raise InputError(f"The {name} protocol has no mode {mode!r}; expected {', '.join(modes)}.")
    return PROTOCOLS[name](split, mode)

"""Summaries of the families of `siamjax import`. Importing this does not import JAX."""

IMPORTABLE: dict[str, str] = {
    "siamfc-pytorch": "SiamFC from huanglianghua/siamfc-pytorch.",
    "pysot-alexnet": "SiamRPN on AlexNet from STVIR/pysot, in either key layout.",
    "pysot-resnet50": "SiamRPN++ on ResNet-50 from STVIR/pysot, with weighted levels.",
    "pysot-resnet50-otb": "SiamRPN++ on ResNet-50 from STVIR/pysot, with averaged levels.",
    "pysot-mobilenetv2": "SiamRPN++ on MobileNetV2 from STVIR/pysot.",
    "pysot-siammask": "SiamMask from STVIR/pysot, which also gives masks.",
    "siamban": "SiamBAN from hqucv/siamban, with its VOT2018 settings.",
    "siamban-otb": "SiamBAN from hqucv/siamban, with its OTB settings.",
    "dasiamrpn-big": "SiamRPNBIG from foolwood/DaSiamRPN.",
    "dasiamrpn-vot": "SiamRPNVOT from foolwood/DaSiamRPN.",
    "dasiamrpn-otb": "SiamRPNOTB from foolwood/DaSiamRPN.",
    "nanotrack-v2": "NanoTrack v2 from HonglinChu/SiamTrackers.",
    "nanotrack-v3": "NanoTrack v3 from HonglinChu/SiamTrackers.",
}

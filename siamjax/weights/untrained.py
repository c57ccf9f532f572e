"""Summaries of the recipes that have no shipped weights. Importing this does not import JAX."""

UNTRAINED = {
    "siamfc-triplet": "SiamFC with the triplet loss.",
    "siamdw": "SiamDW: SiamFC on CIResNet-22.",
    "cfnet": "CFNet: two layers and a correlation filter.",
    "udt": "UDT: a correlation filter trained on unlabeled video.",
    "dasiamrpn": "DaSiamRPN: SiamRPN with distractor suppression and an expanding search.",
    "siamrpn++": "SiamRPN++: anchors on three levels of ResNet-50.",
    "siamrpn++-mobile": "SiamRPN++ on MobileNetV2.",
    "siammask": "SiamMask: boxes and masks. It learns masks from the data that has them.",
    "siamban": "SiamBAN: no anchors, on three levels of ResNet-50.",
    "siamban-acm": "SiamBAN with asymmetric convolution instead of correlation.",
    "siamcar": "SiamCAR: no anchors, and a centerness branch.",
    "siamfc++": "SiamFC++: no anchors and the focal loss, on AlexNet.",
    "ocean": "Ocean: no anchors, and an object-aware score.",
    "siamgat": "SiamGAT: graph attention.",
    "transt": "TransT: cross-attention.",
    "stark": "STARK: an encoder, a decoder and corners.",
    "nanotrack": "NanoTrack v3: MobileNetV3 and pixel-wise correlation.",
    "alpha-refine": "Alpha-Refine: a box refiner for the model named by --base.",
    "updatenet": "UpdateNet: a learned template update for the model named by --base.",
}

"""Boxes, overlap, crops, anchors and windows."""

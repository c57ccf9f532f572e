"""Modules that predict scores, boxes and masks from matched features."""

"""Conversion of published PyTorch checkpoints into model directories."""

from siamjax.weights.importing.converter import import_model

__all__ = ["import_model"]

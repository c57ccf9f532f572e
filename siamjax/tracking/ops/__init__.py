"""Patch alignment, scene matching and sparse coding."""

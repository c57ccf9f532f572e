"""Readers for video, annotations and datasets."""

"""Functions from a pipeline to a pipeline, one per module."""

"""Training algorithms, one per module."""

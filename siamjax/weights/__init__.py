"""The checkpoint store, the shipped models, and weights from other programs."""

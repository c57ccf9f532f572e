"""Modules that compare template features with search region features."""

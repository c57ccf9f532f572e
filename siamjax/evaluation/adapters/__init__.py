"""Adapters for other toolkits: `got10k` in their process, and `trax` over a pipe."""

"""The host driver: validation, state packing, compilation and slots."""

"""Array operations with an optimized implementation for each backend."""

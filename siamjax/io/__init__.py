"""Video, image and text file input and output. Imports no JAX."""

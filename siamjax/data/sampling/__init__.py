"""Training samples, drawn from a pool of images on the device."""

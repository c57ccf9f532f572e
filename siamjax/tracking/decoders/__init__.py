"""From network output to candidates."""

"""Labels and losses for each head."""

"""Whether two sets of outputs differ by more than ties and rounding."""

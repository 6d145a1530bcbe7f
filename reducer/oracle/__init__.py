"""Run a case under limits, and say whether it shows the same failure."""

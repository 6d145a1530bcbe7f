"""Run the original, and decide whose fault its failure is."""

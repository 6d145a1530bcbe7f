"""A run or a compile that takes too long."""

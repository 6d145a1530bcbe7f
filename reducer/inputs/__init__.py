"""Sizes and values for a program's inputs, and the references that say what it should give for them."""

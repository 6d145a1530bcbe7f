"""Whether outputs are right, and on what evidence. Start at judge.py; docs/numerics.md has the method."""

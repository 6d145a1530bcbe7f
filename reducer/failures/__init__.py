"""The kinds of failure. Each is one class, listed in kinds.py, and nothing else asks which kind it has."""

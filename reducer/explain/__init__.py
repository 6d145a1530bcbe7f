"""What a finished reproducer tells: what the bug needs, where it is, and how to avoid it."""

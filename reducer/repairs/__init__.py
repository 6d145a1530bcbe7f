"""Changes that keep a program's meaning, and the search for those that avoid a bug."""

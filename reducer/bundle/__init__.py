"""One finding, and the files that are rendered from it."""

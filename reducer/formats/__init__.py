"""One folder for each program format: how to load, view, edit, check and run its programs."""

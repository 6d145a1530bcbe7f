"""Judge candidates against one locked failure."""

"""Scripts that run in other processes, and perhaps in other environments: they never import reducer."""

"""Any other compiler: the user's command, or the user's Python function."""

"""What each command does: load, check, lock the signature, search, verify, report."""

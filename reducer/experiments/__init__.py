"""Change something, and see whether the failure goes: the changes, and the bench that runs them."""

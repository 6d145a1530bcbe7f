"""`reduce fix`: the nearest model that means the same and passes."""

"""The speed of a model that passes: how it is measured, made better and reported."""

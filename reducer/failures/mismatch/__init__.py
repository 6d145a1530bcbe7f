"""Outputs that are not the reference's."""

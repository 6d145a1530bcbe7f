"""Processes, folders and text files: what the rest needs from the operating system."""

"""One module or package for each tool: how to spell and run its stages, and how to read its output."""

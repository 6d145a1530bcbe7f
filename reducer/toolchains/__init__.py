"""One folder for each tool, and the code that finds and opens them. Third parties add theirs as plugins."""

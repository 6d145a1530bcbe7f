"""Many models: a status table, and one reproducer for each bug."""

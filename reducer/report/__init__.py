"""What the user gets: results, bundles, issues, tables and pages."""

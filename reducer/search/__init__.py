"""The search: the order of passes, parallel probes, statistics and the fixpoint."""

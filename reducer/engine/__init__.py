"""The search: the best case so far, the order of strategies, parallel probes and the fixpoint."""

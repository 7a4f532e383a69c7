"""The graph that readers build and backends run."""

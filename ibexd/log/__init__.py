"""The request log: append-only NDJSON segments, and a SQLite index that points into them."""

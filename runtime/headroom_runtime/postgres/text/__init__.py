"""Read and write SQL and connection URLs, with no connection."""

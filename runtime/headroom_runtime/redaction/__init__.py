"""Keep users' data and secrets out of logs, errors and traces."""

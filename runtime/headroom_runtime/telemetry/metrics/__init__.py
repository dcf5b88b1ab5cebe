"""The workers' metrics, in files that `serve` reads."""

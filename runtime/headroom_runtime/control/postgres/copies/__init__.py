"""A disposable copy of the seeded database, for each run."""

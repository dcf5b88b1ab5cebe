"""Seeded rows, proven indexes and the gate on migrations."""

"""`headroom scenario`: how true its load is, and how its time grows."""

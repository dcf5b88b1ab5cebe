"""`headroom drill`: load a deployment, act on it, and judge how it copes."""

"""`headroom drill`: load a deployment, act on it, and judge how it copes.

`rehearse` asks first and puts things back. Each drill has a module; all but `scale` are a
`script`. `gauges` looks inside the replicas. `judge` and `curve` are pure.
"""

"""Ordinary workloads, on our stack and on the stock one."""

"""Decides the cause from where the slow requests spent their time. In doubt it says so."""

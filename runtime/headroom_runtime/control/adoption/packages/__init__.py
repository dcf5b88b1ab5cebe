"""Carry an app's dependencies over, each from where the app took it."""

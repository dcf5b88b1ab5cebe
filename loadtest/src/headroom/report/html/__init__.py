"""The --html report."""

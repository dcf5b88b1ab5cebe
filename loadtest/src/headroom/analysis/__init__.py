"""Every decision, as a pure function of what was measured."""

"""The settings, the files that give them, and the plan that follows from them."""

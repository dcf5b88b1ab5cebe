"""Give an adopted app the settings that it had, and those that it needs."""

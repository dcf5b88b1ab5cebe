"""The steps of `adopt` that come after finding the files."""

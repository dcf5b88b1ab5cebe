"""The `adopt` command, which brings an existing app into a project."""

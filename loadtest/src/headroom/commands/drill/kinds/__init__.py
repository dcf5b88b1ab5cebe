"""One module for each kind of drill."""

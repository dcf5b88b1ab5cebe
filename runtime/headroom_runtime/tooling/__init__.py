"""What the make targets' programs share. None of it is in the image."""

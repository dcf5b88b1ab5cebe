"""What `serve` finds out before it starts anything."""

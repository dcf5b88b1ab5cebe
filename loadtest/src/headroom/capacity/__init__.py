"""What the search makes of its runs: each alone in `overload`, and together in `evidence`. Pure."""

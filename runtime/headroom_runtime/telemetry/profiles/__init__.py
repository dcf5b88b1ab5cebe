"""Where in the code the costs arise, sampled while a client reads /profile."""

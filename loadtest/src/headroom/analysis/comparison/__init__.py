"""Finds what got worse, from pairs of turns. A drift in the machine reaches both of a pair."""

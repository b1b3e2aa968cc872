"""Reads the answer out of a reply, for every lane."""

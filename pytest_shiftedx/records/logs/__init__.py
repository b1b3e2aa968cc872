"""Reads logs of the user's traffic. `formats` has a reader for each, and `sample` draws the turns."""

"""Drives the runs of `shiftedx-bench compare`: which deployment is served next, and what it is asked."""

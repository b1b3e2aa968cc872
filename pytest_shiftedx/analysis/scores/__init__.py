"""The figures of one arm alone."""

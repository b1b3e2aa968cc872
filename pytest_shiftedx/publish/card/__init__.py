"""The block of scores in a model card: what must hold before it is written, its text, and its place."""

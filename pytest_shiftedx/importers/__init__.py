"""Reads other tools' results and logs as runs."""

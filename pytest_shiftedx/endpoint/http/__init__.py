"""Sends requests and assembles replies."""

"""Converts a warehouse of an earlier format. Nothing outside this package knows those formats."""

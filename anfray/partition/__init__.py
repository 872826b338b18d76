"""Targets, regions, ordering and segments. What devices can do arrives as data."""

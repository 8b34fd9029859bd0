"""Typed columns, bins and counts."""

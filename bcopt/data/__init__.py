"""Cleaning, encoding and discretising a table, and counting its contingency tables."""

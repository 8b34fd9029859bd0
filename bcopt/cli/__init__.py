"""The ``bcopt`` command."""

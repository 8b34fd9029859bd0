"""From a built model to a proved structure."""

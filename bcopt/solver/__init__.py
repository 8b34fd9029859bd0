"""From a stated model to a proved structure."""

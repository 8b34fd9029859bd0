"""Parameter learning, inference and sampling for a network whose structure is known."""

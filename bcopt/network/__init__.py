"""A fitted network: its factors, and the predictions that follow from them."""

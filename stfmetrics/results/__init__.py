"""Finished scores: merging, comparing and saving them."""

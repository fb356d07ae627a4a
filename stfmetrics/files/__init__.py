"""Open forecast files, align them with the truth, and stream them in batches. It needs the `cli` extra."""

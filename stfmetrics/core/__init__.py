"""What every score stands on: checking, tiling, compiling, the state, syncing and results."""

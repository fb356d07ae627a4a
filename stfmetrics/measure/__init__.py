"""What the author of a score works with: statistics, frames, sums over cells, and windows."""

"""How a batch is scored: its inputs, the plan, tiles, compiling and the cache."""

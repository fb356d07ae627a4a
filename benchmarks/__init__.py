"""Speed and memory, measured beside the peers. `python -m benchmarks --help` says how."""

import os

# The scripts spread their own work over the threads.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

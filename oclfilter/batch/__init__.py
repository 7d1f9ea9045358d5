"""Batch processing: plans one job per input file, runs the jobs, and reports their results.

Only `worker`, `layer` and `raw_video` import NumPy. The other modules import those lazily, so that the
parent process starts its worker processes without waiting for NumPy to load.
"""

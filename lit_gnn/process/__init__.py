"""The running process: its start, its signals, its SLURM job, and a sign of life while it works."""

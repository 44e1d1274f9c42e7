"""What is kept on disk: checkpoints, their formats, and what a stored config may choose."""

"""A timed graph as each item may see it: the rows from before its time, and the labels known before it."""

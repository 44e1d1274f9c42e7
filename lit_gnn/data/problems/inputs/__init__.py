"""What a model reads: the views of a graph, and the features that are derived from one."""

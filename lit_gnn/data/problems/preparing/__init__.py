"""From a raw graph to a split and encoded one, and what a checkpoint or the cache keeps of that."""

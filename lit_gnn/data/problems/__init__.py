"""One module for each kind of problem. `base.py` says what a kind must provide, and the folders serve them all."""

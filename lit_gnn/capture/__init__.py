"""Replays a step as one CUDA graph. A small step on a GPU is otherwise all launches and Python."""

from lit_gnn.capture.step import CapturedStep

__all__ = ["CapturedStep"]

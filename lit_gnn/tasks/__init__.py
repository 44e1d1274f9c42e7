from lit_gnn.tasks.base import Task
from lit_gnn.tasks.graph import GraphTask
from lit_gnn.tasks.node import NodeTask
from lit_gnn.tasks.pairs import EdgeTask, LinkTask
from lit_gnn.tasks.schedules import WarmupCosine
from lit_gnn.tasks.triples import TripleTask

__all__ = ["EdgeTask", "GraphTask", "LinkTask", "NodeTask", "Task", "TripleTask", "WarmupCosine"]

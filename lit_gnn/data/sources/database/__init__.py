from lit_gnn.data.sources.database.source import Database

__all__ = ["Database"]

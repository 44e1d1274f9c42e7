"""A split by the items' keys, as a checkpoint or a split.parquet holds it, applied to data that may differ."""

import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from lit_gnn.data.graph import STAGES, TEST, TRAIN, UNUSED
from lit_gnn.data.keys import find, node_keys, text_keys
from lit_gnn.data.prepared import Layout
from lit_gnn.data.problems.splitting.splits import Parts
from lit_gnn.errors import UserError

PART_NAMES = ["unused", *STAGES]  # by code, from UNUSED


def recall(record: dict, keys: Tensor, labelled: Tensor) -> Parts:
    """Items keep the part that training gave them. New items and new labels are test items."""
    place = find(keys, record["keys"])
    fresh = (place < 0) | (labelled & ~record["labelled"][place])
    scored = labelled & (record["scored"][place] | fresh)
    return Parts(record["kind"], record["part"][place].masked_fill_(fresh, TEST), scored, fresh)


def read_split_file(file: str, columns: list[str]) -> pa.Table:
    import pyarrow.parquet as pq

    try:
        table = pq.read_table(file)
    except (OSError, pa.ArrowInvalid) as error:
        raise UserError(f"--data.split.file: {file} is not a run's split.parquet ({error}).") from error
    if missing := [name for name in [*columns, "split"] if name not in table.column_names]:
        raise UserError(f"{file} has no column '{missing[0]}'. Give the split.parquet of a run on the same task.")
    return table


def read_kind(file: str) -> str | None:
    table = read_split_file(file, [])
    return table["kind"][0].as_py() if "kind" in table.column_names and len(table) else None


def file_types(table: pa.Table, layout: Layout, usual: int) -> Tensor:
    """The place of each row's node type; `usual` where the file names none."""
    if layout.type_column not in table.column_names:
        return torch.full((len(table),), usual)
    places = pc.index_in(table[layout.type_column].cast(pa.string()), pa.array(layout.types))
    return torch.tensor(places.fill_null(usual).to_numpy()).long()


def file_node_keys(table: pa.Table, column: str, types: Tensor) -> Tensor:
    graphs = text_keys(table["graph"].cast(pa.string())) if "graph" in table.column_names else None
    return node_keys(table[column].cast(pa.string()), types, graphs)


def file_parts(table: pa.Table, column: str) -> Tensor:
    codes = pc.index_in(table[column].cast(pa.string()), pa.array(PART_NAMES)).fill_null(0)
    return (torch.tensor(codes.to_numpy()) - 1).to(torch.int8)


def obey(file: str, kind: str, table: pa.Table, file_keys: Tensor, keys: Tensor, labelled: Tensor) -> Parts:
    """Items that the file does not list are left out."""
    named = file_parts(table, "split")
    part = file_parts(table, "part") if "part" in table.column_names else named
    # Where an edited file's two columns differ, `split` wins.
    messages = torch.tensor(pc.equal(table["split"].cast(pa.string()), "message").fill_null(False).to_numpy())
    part = torch.where(named != UNUSED, named, part.masked_fill(messages & (part == UNUSED), TRAIN))
    place = find(keys, file_keys)
    if (place < 0).all():
        raise UserError(f"{file} lists none of this data's items. Give the split of a run on the same data.")
    if torch.isin(file_keys[named == TRAIN], file_keys[named > TRAIN]).any():
        raise UserError(f"{file} puts one item in both training and a held-out part. Give each item one part.")
    listed = torch.isin(keys, file_keys[named != UNUSED])
    return Parts(kind, part[place].masked_fill_(place < 0, UNUSED), labelled & listed)

"""The whole model as a plain module, built from sizes with no data at hand."""

from dataclasses import asdict, replace
from typing import Any

import torch
from torch import Tensor, nn

from lit_gnn import gpu
from lit_gnn.errors import UserError
from lit_gnn.nn.blend import mix
from lit_gnn.nn.dense import store_by_feature
from lit_gnn.nn.encoders import Encoder, External
from lit_gnn.nn.heads import Head
from lit_gnn.nn.pooling import Pool
from lit_gnn.nn.trees import Trees
from lit_gnn.schema import Batch, Sizes

DO_NOT_FIT = "The model's weights do not fit these settings. Drop flags that change the model or its inputs."


class Network(nn.Module):
    """An encoder and a head. With several experts, such as the head and boosted trees, it gives their blend."""

    shares: Tensor | None

    def __init__(self, encoder: Encoder, head: Head, sizes: Sizes, outputs: int, trees: Trees | None = None) -> None:
        super().__init__()
        self.encoder, self.head, self.sizes, self.trees = encoder, head, sizes, trees
        width = encoder.build(sizes, outputs if head.extends_encoder else None)
        head.build(width, outputs, replace(sizes, hops=encoder.needs.hops))
        if isinstance(head, Pool):
            head.take_last_map(encoder)
        if sizes.sparse and not isinstance(encoder, External):
            store_by_feature(self, sizes.features)
        self.expert_names = head.expert_names or (["encoder"] if trees else [])
        self.expert_names = self.expert_names + (trees.names if trees else [])
        count = len(self.expert_names)
        self.register_buffer("shares", torch.full((count,), 1 / count) if count else None)

    def state(self) -> dict[str, Any]:
        """Plain data that builds this again, beside its encoder's and head's options and its weights."""
        return {"sizes": asdict(self.sizes), "trees": self.trees and self.trees.state}

    def check_fits(self, sizes: Sizes) -> None:
        """Refuses data of other widths than those that it was built for."""
        for name in ("features", "item_features", "edge_features", "channels"):
            if (theirs := getattr(sizes, name)) != (ours := getattr(self.sizes, name)):
                what = name.replace("_", " ")
                raise UserError(f"{DO_NOT_FIT} They are for {ours} {what}, and the data has {theirs}.")

    def experts(self, z: Tensor, batch: Batch) -> Tensor:
        """[items, experts, outputs]. Training batches have no `columns`, and so no trees' outputs."""
        found = self.head.experts(z, batch).float()
        if self.trees is None or batch.columns is None:
            return found
        if batch.of_trees is None:  # validation's batches come again each epoch
            batch.of_trees = gpu.send(self.trees(batch.columns), found.device)
        return torch.cat([found, batch.of_trees.view(len(found), -1, found.size(2))], 1)

    def decode(self, z: Tensor, batch: Batch) -> Tensor:
        """[items, outputs], from the encoder's embeddings."""
        return self.head(z, batch) if self.shares is None else mix(self.experts(z, batch), self.shares)

    def forward(self, batch: Batch) -> Tensor:
        return self.decode(self.encoder(batch.inputs), batch)

"""Encoders turn features and blocks into node embeddings. They never learn which split or loader runs."""

import math
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, Literal

import torch
from torch import Tensor, nn

from lit_gnn.errors import UserError
from lit_gnn.nn.dense import Dense, Dropout, linear, mlp
from lit_gnn.nn.foreign import Foreign, depth_of
from lit_gnn.nn.layers import BlockLayer, GATConv, GINEConv
from lit_gnn.nn.products import lasting_shapes
from lit_gnn.nn.resolve import build_layer
from lit_gnn.saving.described import Described
from lit_gnn.schema import Inputs, Needs, Sizes
from lit_gnn.sparse import Features, Sparse
from lit_gnn.sparse.block import Block

# Without gradients, a layer with more destinations than this runs in pieces of this many.
INFERENCE_ROWS = 2**16


class Encoder(Described, nn.Module, ABC):
    """Made from its options alone; `build` adds the weights once the data's sizes are known."""

    needs: Needs
    saves_memory = True  # without gradients, large layers run in pieces

    @abstractmethod
    def build(self, sizes: Sizes, outputs: int | None) -> int:
        """Sets `needs` and returns the embeddings' width. With `outputs`, a last layer gives that many."""

    @abstractmethod
    def forward(self, inputs: Inputs) -> Tensor:
        """[destinations of the last block, width]"""

    def losses(self) -> dict[str, Tensor]:
        """Further losses of the last training pass by name, each one number. Unless overridden, those that own
        models and layers returned beside their outputs."""
        found: dict[str, Tensor] = {}
        for part in self.foreign_parts:
            losses, part.losses = part.losses, {}
            found |= {name: found.get(name, 0) + loss for name, loss in losses.items()}
        return found

    @cached_property
    def foreign_parts(self) -> list[Foreign]:
        return [part for part in self.modules() if isinstance(part, Foreign)]


def _blocks(inputs: Inputs, hops: int) -> list[Block]:
    return inputs.blocks if len(inputs.blocks) == hops else inputs.blocks * hops


def _check_widths(widths: list[int]) -> None:
    if any(width < 1 for width in widths):
        raise UserError(f"Every width must be at least 1, not {min(widths)}.")


class Stack(Encoder):
    """Layers of one kind, with a ReLU between them and none after the last.

    Args:
        layer: A PyG layer by name, such as GAT or GATConv; Separate; or the class path of your own.
        hidden_channels: One layer for each width. With none, the features pass through.
        dropout: Between layers.
        input_dropout: On the features.
        norm: After each layer but the last.
        residual: Adds each layer's input to its output.
        heads: Attention heads, which share each width.
        layer_args: Further arguments of the layer.
        embed_channels: Widths of an MLP that each node's features pass before any message.
        jump: Returns every layer's output side by side.
        virtual_node: Joins a further node to all nodes of each graph, between layers.
    """

    def __init__(
        self,
        layer: str = "GCN",
        hidden_channels: list[int] = [64, 64],  # noqa: B006
        dropout: float = 0.0,
        input_dropout: float = 0.0,
        norm: Literal["layer", "batch"] | None = None,
        residual: bool = False,
        heads: int = 1,
        layer_args: dict[str, Any] | None = None,
        embed_channels: list[int] | None = None,
        jump: bool = False,
        virtual_node: bool = False,
    ) -> None:
        super().__init__()
        self.layer, self.hidden_channels, self.layer_args = layer, list(hidden_channels), layer_args or {}
        self.norm, self.residual, self.heads, self.jump = norm, residual, heads, jump
        self.embed_channels, self.virtual_node = embed_channels or [], virtual_node
        self.dropout, self.input_dropout = Dropout(dropout), Dropout(input_dropout)
        _check_widths([*self.hidden_channels, *self.embed_channels, heads])

    def build(self, sizes: Sizes, outputs: int | None) -> int:
        if outputs and self.jump:
            raise UserError("The Conv head takes the last layer's output, so add --model.encoder.jump false.")
        self.embed = mlp([sizes.features, *self.embed_channels], self.dropout.p)
        widths = [[sizes.features, *self.embed_channels][-1], *self.hidden_channels, *filter(None, [outputs])]
        steps = list(zip(widths, widths[1:], strict=False))
        if self.virtual_node and len(steps) < 2:
            raise UserError("A virtual node acts between layers. Give at least two hidden_channels.")
        self.layers = nn.ModuleList(
            build_layer(self.layer, a, b, self.heads, self.layer_args, sizes, bool(outputs) and hop == len(steps))
            for hop, (a, b) in enumerate(steps, 1)
        )
        norm = {"layer": nn.LayerNorm, "batch": BatchNorm, None: nn.Identity}[self.norm]
        self.norms = nn.ModuleList(norm(width) for width in widths[1:-1])
        self.skips = nn.ModuleList(
            nn.Identity() if a == b else Dense(a, b, bias=False) for a, b in steps if self.residual
        )
        self.virtual = nn.ModuleList(mlp([w, w, w]) for w in widths[1:-1] if self.virtual_node)
        fast = all(isinstance(layer, BlockLayer) for layer in self.layers)
        untouched = bool(steps) and not self.embed_channels and not self.input_dropout.p
        attends = any(isinstance(layer, GATConv) for layer in self.layers)
        makes_messages = not fast or any(isinstance(layer, GINEConv) for layer in self.layers)
        self.needs = Needs(
            hops=len(steps) if fast and self.norm != "batch" and not self.virtual_node else None,
            reads_in_place=fast and untouched and bool(self.layers[0].reads_in_place),
            repeatable=fast
            and self.norm != "batch"
            and not any(isinstance(m, Dropout) and m.p for m in self.modules()),
            floats_per_node=6 * sum(self.embed_channels + widths[1:]) + (0 if fast else sizes.features),
            floats_per_edge=2 * sum(widths) if makes_messages else 10 * self.heads * len(steps) * attends,
            sampled_hops=max(len(steps), 1),
            takes_blocks=fast and not self.virtual_node,
        )
        return sum(widths[0 if self.embed_channels else 1 :]) if self.jump and steps else widths[-1]

    def forward(self, inputs: Inputs) -> Tensor:
        with lasting_shapes(inputs.repeated):
            return self._encode(inputs)

    def _encode(self, inputs: Inputs) -> Tensor:
        x, kept = self.input_dropout(inputs.x), []
        if self.embed_channels:
            x = self.embed(x)
            if self.layers:
                kept, x = [x] if self.jump else [], self.dropout(x.relu())
        for hop, block in enumerate(_blocks(inputs, len(self.layers))):
            if isinstance(layer := self.layers[hop], Foreign):
                x = self._after_layer(hop, layer(x, inputs), x, block)
            else:
                x = self._hop_in_pieces(hop, x, block)
            if self.jump:
                kept = [*map(block.own, kept), x]
            if hop < len(self.norms):
                if self.virtual_node:
                    x = x + self._from_virtual_node(hop, x, inputs.graphs)
                x = x if self._drops_with_relu else self.dropout(x)
        return torch.cat(kept, 1) if kept else x.to_dense()

    def _hop(self, hop: int, x: Features, block: Block) -> Tensor:
        return self._after_layer(hop, self.layers[hop](x, block), x, block)

    def _after_layer(self, hop: int, out: Tensor, x: Features, block: Block) -> Tensor:
        if self.residual:
            out = out + self.skips[hop](block.own_rows(x)).to_dense()
        if hop == len(self.norms):
            return out
        out = self.norms[hop](out)
        if self._drops_with_relu:
            return self.dropout.after_relu_(out)
        return out.relu_() if self.needs.hops else out.relu()

    @property
    def _drops_with_relu(self) -> bool:
        """A fast layer's output is its own, and no gradient needs it. `jump` reads it before dropout."""
        return bool(self.needs.hops) and not self.jump

    def _hop_in_pieces(self, hop: int, x: Features, block: Block) -> Tensor:
        is_large = self.saves_memory and block.num_targets > 4 * INFERENCE_ROWS
        if torch.is_grad_enabled() or self.training or not is_large:
            return self._hop(hop, x, block)
        out = None
        for rows in torch.arange(block.num_targets, device=block.places.device).split(INFERENCE_ROWS):
            piece, sources = block.rows(rows), x
            if not (isinstance(x, Tensor) and self.layers[hop].reads_in_place):
                piece, used = piece.compact()
                sources = x[used]
            result = self._hop(hop, sources, piece)
            out = result.new_empty(block.num_targets, result.size(1)) if out is None else out
            out[rows] = result
        assert out is not None
        return out

    def _from_virtual_node(self, hop: int, x: Tensor, graphs: Sparse | None) -> Tensor:
        if graphs is None:
            return self.virtual[hop](x.mean(0, keepdim=True))
        mean = (graphs @ x) / graphs.pattern.counts.clamp(min=1).unsqueeze(1)
        return self.virtual[hop](mean).index_select(0, graphs.pattern.row)


class BatchNorm(nn.BatchNorm1d):
    def forward(self, input: Tensor) -> Tensor:
        if self.training and len(input) == 1:  # one row has no variance
            return torch.batch_norm(
                input, self.weight, self.bias, self.running_mean, self.running_var, False, 0.0, self.eps, False
            )
        return super().forward(input)


class Propagation(Encoder):
    """An MLP on the mean of several propagation steps, with whole nodes dropped at random (GRAND).

    The first linear map runs before the steps, which gives the same result on far fewer columns.

    Args:
        steps: The number of propagation steps.
        hidden_channels: The MLP's widths. With none, and the Conv head, the model is linear.
        drop_node: The share of nodes whose features are dropped in training.
        input_dropout: On the features.
        dropout: Between the MLP's layers.
        gates: Learns a factor for each feature. Weight decay then silences the features that do not help.
    """

    def __init__(
        self,
        steps: int = 4,
        hidden_channels: list[int] = [64],  # noqa: B006
        drop_node: float = 0.5,
        input_dropout: float = 0.0,
        dropout: float = 0.0,
        gates: bool = False,
    ) -> None:
        super().__init__()
        self.steps, self.hidden_channels, self.gated = steps, list(hidden_channels), gates
        self.drop_node, self.input_dropout, self.dropout = map(Dropout, (drop_node, input_dropout, dropout))
        _check_widths(self.hidden_channels)

    def build(self, sizes: Sizes, outputs: int | None) -> int:
        widths = [sizes.features, *self.hidden_channels, *filter(None, [outputs])]
        if len(widths) < 2:
            raise UserError("Propagation needs hidden_channels, or the Conv head.")
        self.gates = nn.Parameter(torch.ones(sizes.features)) if self.gated else None
        self.first, self.rest = Dense(widths[0], widths[1], bias=False), mlp(widths, self.dropout.p)[1:]
        self.bias = nn.Parameter(torch.zeros(widths[1]))
        nn.init.xavier_normal_(self.first.weight)
        self.needs = Needs(self.steps, floats_per_node=6 * sum(widths[1:]))
        return widths[-1]

    def forward(self, inputs: Inputs) -> Tensor:
        weight = self.first.weight if self.gates is None else self.first.weight * self.gates
        h = linear(self.input_dropout(inputs.x), weight)
        total = h = h * self.drop_node(h.new_ones(len(h), 1))
        for block in _blocks(inputs, self.steps):
            h = block.gcn @ h
            total = block.own(total) + h
        return self.rest(torch.add(self.bias, total, alpha=1 / (self.steps + 1)))


class DeepResidual(Encoder):
    """Deep propagation that returns to the first embedding and starts near the identity (GCNII).

    Args:
        steps: The number of layers.
        width: Of every layer.
        alpha: The share of the first embedding in each layer's input.
        theta: Layer l keeps 1 - log(theta / l + 1) of its input unmapped.
        dropout: On the features and before each layer.
    """

    def __init__(
        self, steps: int = 16, width: int = 64, alpha: float = 0.1, theta: float = 0.5, dropout: float = 0.5
    ) -> None:
        super().__init__()
        self.steps, self.width, self.alpha, self.theta = steps, width, alpha, theta
        self.dropout = Dropout(dropout)
        _check_widths([width])

    def build(self, sizes: Sizes, outputs: int | None) -> int:
        self.first = Dense(sizes.features, self.width)
        self.maps = nn.ModuleList(Dense(self.width, self.width, bias=False) for _ in range(self.steps))
        self.last = nn.Sequential(self.dropout, Dense(self.width, outputs)) if outputs else nn.Identity()
        self.needs = Needs(self.steps, floats_per_node=5 * self.width * (self.steps + 1))
        return outputs or self.width

    def forward(self, inputs: Inputs) -> Tensor:
        first = h = self.first(self.dropout(inputs.x)).relu().float()
        for depth, (block, layer) in enumerate(zip(_blocks(inputs, self.steps), self.maps, strict=True), 1):
            first = block.own(first)
            mixed = torch.lerp(block.gcn @ self.dropout(h), first, self.alpha)
            h = torch.lerp(mixed, layer(mixed).float(), math.log(self.theta / depth + 1)).relu()
        return self.last(h)


class External(Encoder):
    """A user's own model, or one of PyG's. It takes one graph: the whole, a batch of graphs, or a sampled part."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.own = module

    def build(self, sizes: Sizes, outputs: int | None) -> int:
        self.own = own = Foreign(self.own.module if isinstance(self.own, Foreign) else self.own, sizes)
        own.choose_features()
        width = own.try_out(sizes.features)
        if outputs not in (None, width):
            raise UserError(f"The Conv head needs {outputs} outputs, and the encoder gives {width}.")
        depth = depth_of(own.module)
        self.needs = Needs(
            None, floats_per_node=sizes.features + 6 * width, floats_per_edge=2 * width * depth, sampled_hops=depth
        )
        return width

    def forward(self, inputs: Inputs) -> Tensor:
        return self.own(inputs.x, inputs)


class GivenEncoder(Encoder):
    """Stands in a config for an encoder that Python gave as an object, which a config cannot hold."""

    def build(self, sizes: Sizes, outputs: int | None) -> int:
        raise UserError(
            "This run's encoder came from Python as an object, and only its weights were kept. Make one like it, and "
            "open the run with lit_gnn.load(path, encoder=...)."
        )

    def forward(self, inputs: Inputs) -> Tensor:
        raise NotImplementedError

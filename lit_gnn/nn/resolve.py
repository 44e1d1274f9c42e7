"""Builds a layer from its name: a fast one where there is one, else PyG's own."""

import inspect
from typing import Any

from torch import Tensor, nn
from torch_geometric.nn import conv as pyg_conv

from lit_gnn.block import Block
from lit_gnn.errors import UserError, suggest
from lit_gnn.nn import layers
from lit_gnn.nn.dense import Linear, mlp
from lit_gnn.schema import Sizes
from lit_gnn.sparse import Features

# Arguments that PyG requires and that have a usual value.
USUAL = {"K": 2, "num_layers": 2, "alpha": 0.1}


class WholeGraph(nn.Module):
    """Calls a module in PyG's way, `module(x, edge_index)`, with the edge weights and features it takes."""

    def __init__(self, module: nn.Module, sizes: Sizes, before: nn.Module | None = None) -> None:
        super().__init__()
        self.module, self.before = module, before
        arguments = list(inspect.signature(module.forward).parameters)
        arguments = list(getattr(getattr(module, "signature", None), "param_dict", arguments))
        self.weighted = sizes.weighted
        self.attributed = sizes.edge_features > 0 and "edge_attr" in arguments
        if self.weighted and "edge_weight" not in arguments:
            raise UserError(
                f"{type(module).__name__} takes no edge weights. Drop --data.source.weight, or choose "
                "GCN, GAT, SAGE, GIN or GraphConv."
            )

    def forward(self, x: Features, block: Block) -> Tensor:
        extra = {"edge_weight": block.edges.values} if self.weighted else {}
        if self.attributed:
            extra["edge_attr"] = block.edge_attr
        return self.module(self.before(x) if self.before else x.to_dense(), block.edge_index, **extra)


def _classes(module: Any, base: type) -> dict[str, type]:
    hidden = layers.BlockLayer, pyg_conv.MessagePassing, *layers.TYPED.values()
    found = (value for value in vars(module).values() if inspect.isclass(value) and issubclass(value, base))
    return {cls.__name__: cls for cls in found if cls not in hidden}


def find_layer(name: str, options: dict[str, Any]) -> type:
    known = _classes(pyg_conv, nn.Module)
    fast = _classes(layers, layers.BlockLayer)
    known |= {n: cls for n, cls in fast.items() if cls.covers(options) or n not in known}  # type: ignore[attr-defined]
    for full_name, cls in known.items():
        if full_name.lower() in (name.lower(), f"{name.lower()}conv"):
            return cls
    hint = suggest(name, [known_name.removesuffix("Conv") for known_name in known])
    raise UserError(f"--model.encoder.layer: there is no layer '{name}'. {hint}")


def build_layer(
    name: str, inputs: int, outputs: int, heads: int, options: dict[str, Any], sizes: Sizes, average: bool
) -> nn.Module:
    """A layer called as `layer(x, block)`. Its heads share `outputs`, or with `average` each has all."""
    cls = find_layer(name, options)
    if sizes.typed and sizes.channels > 1:
        cls = layers.TYPED.get(cls, cls)
    documented = getattr(pyg_conv, cls.__name__, cls)
    takes = inspect.signature(documented.__init__).parameters  # type: ignore[misc]
    if unknown := options.keys() - takes.keys() - {"aggr", "flow"}:
        option = min(unknown)
        raise UserError(f"{cls.__name__} has no option '{option}'. {suggest(option, list(takes)[1:])}")
    given: dict[str, Any] = {"in_channels": inputs, "out_channels": outputs, "channels": outputs}
    given |= {"edge_dim": sizes.edge_features or None, "num_relations": sizes.channels}
    if issubclass(cls, layers.BlockLayer):
        del given["edge_dim"]
    if "nn" in takes:
        given["nn"] = mlp([inputs * (2 if cls is pyg_conv.EdgeConv else 1), outputs, outputs])
    if heads != 1:
        if "heads" not in takes:
            raise UserError(f"{cls.__name__} has no attention heads. Leave --model.encoder.heads at 1.")
        given |= {"heads": heads, "concat": not average}
        if "concat" in takes and options.get("concat", not average):
            if outputs % heads:
                raise UserError(f"{heads} attention heads cannot share a width of {outputs} evenly.")
            given["out_channels"] = outputs // heads
    required = [key for key, parameter in takes.items() if parameter.default is inspect.Parameter.empty]
    arguments = {key: USUAL[key] for key in required if key in USUAL}
    arguments |= {key: value for key, value in given.items() if key in takes} | options
    if missing := set(required) - arguments.keys() - {"self", "kwargs"}:
        raise UserError(f"{cls.__name__} needs {', '.join(sorted(missing))} in --model.encoder.layer_args.")
    layer = cls(**arguments)
    if isinstance(layer, layers.BlockLayer):
        return layer
    _check_arguments(layer, sizes)
    keeps_width = "in_channels" not in takes and "nn" not in takes
    return WholeGraph(layer, sizes, Linear(inputs, outputs) if keeps_width else None)


def _check_arguments(layer: nn.Module, sizes: Sizes) -> None:
    arguments = inspect.signature(layer.forward).parameters
    needed = {key for key, argument in arguments.items() if argument.default is inspect.Parameter.empty}
    if isinstance(layer, pyg_conv.GINEConv):
        needed.add("edge_attr")
    offered = {"x", "edge_index"} | ({"edge_attr"} if sizes.edge_features else set())
    if missing := needed - offered:
        raise UserError(
            f"{type(layer).__name__} needs {', '.join(sorted(missing))}, which this data does not have. "
            "Choose a layer that takes x and edge_index."
        )

"""Builds a layer from its name or class path: a fast one where there is one, else PyG's or the user's own."""

import inspect
from typing import Any

import torch
from torch import nn
from torch_geometric.nn import conv as pyg_conv

from lit_gnn.errors import UserError, suggest
from lit_gnn.nn import layers
from lit_gnn.nn.dense import Dense, mlp
from lit_gnn.nn.foreign import Foreign, parameters_of
from lit_gnn.nn.importing import imported
from lit_gnn.schema import Sizes

# Arguments that PyG requires and that have a usual value.
USUAL = {
    "K": 2,
    "num_layers": 2,
    "alpha": 0.1,
    "kernel_size": 3,
    "filter_size": 2,
    "aggregators": ["mean", "min", "max", "std"],
    "scalers": ["identity", "amplification", "attenuation"],
}
INPUT_NAMES = ("in_channels", "in_features", "in_dim", "input_dim")
OUTPUT_NAMES = ("out_channels", "out_features", "out_dim", "output_dim", "channels")
EDGE_NAMES = ("edge_dim", "in_edge_channels")
NEEDS_EDGE_FEATURES = {"GINEConv", "GMMConv", "NNConv", "PDNConv", "SplineConv"}
# PyG's layers that no stack can hold, and why.
UNFIT = {
    ("CuGraphGATConv", "CuGraphRGCNConv", "CuGraphSAGEConv", "FusedGATConv"): (
        "calls CUDA kernels on a graph format of its own. Choose GAT, RGCN or SAGE."
    ),
    ("HANConv", "HEATConv", "HeteroConv", "HGTConv"): (
        "takes each node type apart. GCN, SAGE, GIN, RGCN and Separate have weights for each relation."
    ),
    ("MeshCNNConv",): "reads a mesh's edges as nodes with exactly four neighbours, not a graph.",
    ("WLConv",): "gives colours, not features. Choose WLConvContinuous.",
}


def _classes(module: Any, base: type) -> dict[str, type]:
    hidden = layers.BlockLayer, pyg_conv.MessagePassing, *layers.TYPED.values()
    found = (value for value in vars(module).values() if inspect.isclass(value) and issubclass(value, base))
    return {cls.__name__: cls for cls in found if cls not in hidden}


def find_layer(name: str, options: dict[str, Any]) -> type:
    if "." in name:
        cls = imported(name, "--model.encoder.layer")
        if not (inspect.isclass(cls) and issubclass(cls, nn.Module)):
            raise UserError(f"--model.encoder.layer: {name} is not a subclass of torch.nn.Module.")
        return cls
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
    """A BlockLayer or a Foreign one. Its heads share `outputs`, or with `average` each has all."""
    cls = _for_this_data(find_layer(name, options), sizes)
    takes = _constructor_arguments(cls)
    if unknown := options.keys() - takes.keys() - {"aggr", "flow"}:
        option = min(unknown)
        raise UserError(f"{cls.__name__} has no option '{option}'. {suggest(option, takes)}")
    # A layer with one width, or none, gets features that are mapped to the width asked for.
    maps_first = "nn" not in takes and not (takes.keys() & INPUT_NAMES and takes.keys() & OUTPUT_NAMES)
    arguments = {key: USUAL[key] for key, required in takes.items() if required and key in USUAL}
    given = _from_sizes(cls, outputs if maps_first else inputs, outputs, sizes)
    given |= _for_heads(cls, takes, heads, outputs, options.get("concat", not average))
    arguments |= {key: value for key, value in given.items() if key in takes} | options
    if missing := [key for key, required in takes.items() if required and key not in arguments]:
        raise UserError(f"{cls.__name__} needs {', '.join(missing)} in --model.encoder.layer_args.")
    try:
        layer = cls(**arguments)
    except (ImportError, AssertionError, TypeError, ValueError) as error:
        raise UserError(f"{cls.__name__} cannot be built: {error!r}") from error
    if isinstance(layer, layers.BlockLayer):
        return layer
    foreign = Foreign(layer, sizes, Dense(inputs, outputs) if maps_first else None)
    if sizes.weighted and "edge_weight" not in foreign.arguments:
        raise UserError(
            f"{cls.__name__} takes no edge weights. Drop --data.source.weight, or choose GCN, GAT, SAGE, GIN or "
            "GraphConv."
        )
    foreign.give_width(inputs, outputs)
    return foreign


def _for_this_data(cls: type, sizes: Sizes) -> type:
    for names, reason in UNFIT.items():
        if cls.__name__ in names:
            raise UserError(f"{cls.__name__} {reason}")
    if cls.__name__ in NEEDS_EDGE_FEATURES and not sizes.edge_features:
        raise UserError(f"{cls.__name__} needs edge_attr, which this data does not have. Choose another layer.")
    if cls is layers.RGCNConv and "edge_type" in sizes.attributes:  # the fast one reads the graph's own relations
        return pyg_conv.RGCNConv
    return layers.TYPED.get(cls, cls) if sizes.typed and sizes.channels > 1 else cls


def _constructor_arguments(cls: type) -> dict[str, bool]:
    """Each one's name, and whether it is required. A constructor that names none hands them to its parent's."""
    parents = (parent for parent in cls.__mro__ if parent not in (nn.Module, pyg_conv.MessagePassing, object))
    named = (parameters_of(vars(parent)["__init__"]) for parent in parents if "__init__" in vars(parent))
    return next(filter(None, named), {})


def _from_sizes(cls: type, inputs: int, outputs: int, sizes: Sizes) -> dict[str, Any]:
    """The arguments that follow from the data and the widths."""
    given: dict[str, Any] = dict.fromkeys(INPUT_NAMES, inputs) | dict.fromkeys(OUTPUT_NAMES, outputs)
    given["num_relations"] = sizes.attributes.get("edge_type", {}).get("count", sizes.channels)
    if cls is not layers.GATConv:  # the fast one reads no edge features
        given |= dict.fromkeys(EDGE_NAMES, sizes.edge_features or None)
    takes, edges = _constructor_arguments(cls), sizes.edge_features
    place = sizes.attributes.get("pos", {}).get("shape", [3])[0]
    if "deg" in takes:
        degrees, counts = torch.tensor(sizes.degrees).T
        given["deg"] = torch.bincount(degrees, counts)
    if takes.get("conv"):  # GPS and DirGNN wrap another layer
        given["conv"] = pyg_conv.SAGEConv(inputs, outputs)
    match cls.__name__:
        case "CGConv" | "GMMConv" | "SplineConv":
            given["dim"] = edges
        case "EdgeConv" | "DynamicEdgeConv":
            given["nn"] = mlp([2 * inputs, outputs, outputs])
        case "NNConv":
            given["nn"] = mlp([edges, inputs * outputs])
        case "PDNConv":
            given["hidden_channels"] = outputs
        case "PointNetConv" | "PPFConv":
            given["local_nn"] = mlp([inputs + (place if cls is pyg_conv.PointNetConv else 4), outputs, outputs])
        case "PointGNNConv":
            given |= {"mlp_h": mlp([inputs, place]), "mlp_f": mlp([inputs + place, outputs, outputs])}
            given["mlp_g"] = mlp([outputs, outputs])
        case "SignedConv":
            given["first_aggr"] = True
        case _ if takes.get("nn"):
            given["nn"] = mlp([inputs, outputs, outputs])
    return given


def _for_heads(cls: type, takes: dict[str, bool], heads: int, outputs: int, side_by_side: bool) -> dict[str, Any]:
    if heads == 1:
        return {}
    if "heads" not in takes:
        raise UserError(f"{cls.__name__} has no attention heads. Leave --model.encoder.heads at 1.")
    given = {"heads": heads, "concat": side_by_side}
    if "concat" in takes and side_by_side:
        if outputs % heads:
            raise UserError(f"{heads} attention heads cannot share a width of {outputs} evenly.")
        given["out_channels"] = outputs // heads
    return given

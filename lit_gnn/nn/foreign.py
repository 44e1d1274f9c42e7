"""Calls a module that was written for PyG, by filling each argument that its forward names."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from itertools import combinations, product
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.nn import MessagePassing, norm

from lit_gnn.errors import UserError
from lit_gnn.nn.dense import Dense
from lit_gnn.schema import Inputs, Sizes
from lit_gnn.sparse import Features, Pattern, Sparse, offsets
from lit_gnn.sparse.attributes import Attributes
from lit_gnn.sparse.block import Block

TRIAL_NODES = 8
GRAPH_NORMS = (
    norm.GraphNorm,
    norm.GraphSizeNorm,
    norm.InstanceNorm,
    norm.LayerNorm,
    norm.MeanSubtractionNorm,
    norm.PairNorm,
)
WHOLE_DATA = "data"  # forward(data) gets one Data object that holds everything


def _graph_of_nodes(inputs: Inputs) -> Tensor:
    if inputs.graphs is not None:
        return inputs.graphs.pattern.row
    block = inputs.blocks[0]
    return block.attributes.nodes.get("batch", torch.zeros_like(block.places))


def _graph_starts(inputs: Inputs) -> Tensor:
    return offsets(_graph_of_nodes(inputs).bincount()) if inputs.graphs is None else inputs.graphs.pattern.rowptr


def _edge_types(inputs: Inputs) -> Tensor:
    block = inputs.blocks[0]
    return torch.zeros_like(block.edges.pattern.col) if block.channel is None else block.channel.long()


# What every batch can give beside the features. None where the data has none. An attribute of the same name wins.
BUILT_IN: dict[str, Callable[[Inputs], Any]] = {
    "edge_index": lambda inputs: inputs.blocks[0].edge_index,
    "edge_weight": lambda inputs: inputs.blocks[0].edges.values,
    "edge_attr": lambda inputs: inputs.blocks[0].edge_attr,
    "edge_type": _edge_types,
    "batch": _graph_of_nodes,
    "ptr": _graph_starts,
    "batch_size": lambda inputs: len(_graph_starts(inputs)) - 1,
    "num_nodes": lambda inputs: inputs.blocks[0].num_targets,
}


def parameters_of(forward: Callable[..., Any]) -> dict[str, bool]:
    """The arguments that have a name of their own, and whether each is required."""
    parameters = inspect.signature(forward).parameters.values()
    named = [one for one in parameters if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD) and one.name != "self"]
    return {one.name: one.default is one.empty for one in named}


def arguments_of(module: nn.Module) -> dict[str, bool]:
    """As `parameters_of`. PyG's Sequential describes its arguments itself."""
    described = getattr(getattr(module, "signature", None), "param_dict", None)
    return dict.fromkeys(described, True) if described else parameters_of(module.forward)


def depth_of(module: nn.Module) -> int:
    """About how many hops a module reads, which is how many a sampled batch gives it unless told."""
    layers = [part for part in module.modules() if isinstance(part, MessagePassing)]
    return len(layers) or 2


class Foreign(nn.Module):
    """A layer or a whole model, called as `foreign(x, inputs)`, where `inputs` hold one graph.

    The module returns a row for each node or each graph, and perhaps beside it a loss, or several by name.

    Args:
        module: Anything whose forward takes the features and `edge_index`, or one Data object.
        sizes: The data's.
        before: Maps the features first, for a layer that keeps their width.
    """

    def __init__(self, module: nn.Module, sizes: Sizes, before: nn.Module | None = None) -> None:
        super().__init__()
        self.module, self.before, self.sizes = module, before, sizes
        self.after: nn.Module | None = None  # for a layer that does not give the width that was asked for
        self.initial: nn.Module | None = None  # makes `x_0` from the encoder's input
        self.integers: set[str] = set()  # of x and edge_attr, those that the module gets as the dataset has them
        self.columns: list[int] | None = None  # the features that the module gets; None for all
        self.losses: dict[str, Tensor] = {}
        self._inputs: Inputs | None = None  # while the module runs
        self.name, self.arguments = type(module).__name__, arguments_of(module)
        self.roles = self._roles()
        for part in module.modules():
            if isinstance(part, MessagePassing) and getattr(part, "cached", False):
                part.cached = False  # it would keep the first graph that it met, for every batch and stage
            if isinstance(part, GRAPH_NORMS):
                part.register_forward_pre_hook(self._keep_graphs_apart, with_kwargs=True)

    def _keep_graphs_apart(self, part: nn.Module, args: tuple, kwargs: dict[str, Any]) -> tuple[tuple, dict[str, Any]]:
        """Gives `batch` to a norm that is called without it, as in the MLPs of PyG's GIN, and would mix graphs."""
        given = args[1] if len(args) > 1 else kwargs.get("batch")
        if self._inputs is None or given is not None or not args:
            return args, kwargs
        batch = _graph_of_nodes(self._inputs)
        return ((args[0], batch), {}) if len(args[0]) == len(batch) else (args, kwargs)

    def _roles(self) -> dict[str, str]:
        """What to pass for each argument. The first two may go by other names, as in forward(h, adj)."""
        names = list(self.arguments)
        roles = {name: name for name in names}
        if len(names) == 1 and names[0] != "x":
            return {names[0]: WHOLE_DATA}
        if not type(self.module).__module__.startswith("torch_geometric.nn.conv"):
            for name, usual in zip(names, ("x", "edge_index"), strict=False):
                if usual not in names and name not in {"x", WHOLE_DATA, *BUILT_IN, *self.sizes.attributes}:
                    roles[name] = usual
        return roles

    def _value(self, role: str, x: Tensor, inputs: Inputs) -> Any:
        named = inputs.blocks[0].attributes.by_name()
        if role in named and (role in self.integers or role not in ("x", "edge_attr")):
            return named[role]
        if role == WHOLE_DATA:
            data = Data(**{name: self._value(name, x, inputs) for name in ["x", *BUILT_IN, *named]})
            data.num_graphs = data.batch_size
            return data
        if role == "x_0" and self.initial is not None:
            return self.initial(inputs.x)
        return x if role == "x" else BUILT_IN[role](inputs) if role in BUILT_IN else None

    def forward(self, x: Features, inputs: Inputs) -> Tensor:
        x = self.before(x) if self.before else x.to_dense()
        x = x if self.columns is None else x[:, self.columns]
        values = {name: self._value(role, x, inputs) for name, role in self.roles.items()}
        self._inputs = inputs
        if self.arguments:
            out = self.module(**{name: value for name, value in values.items() if value is not None})
        else:  # forward(*args), as a wrapper has
            out = self.module(x, inputs.blocks[0].edge_index)
        self._inputs = None
        if isinstance(out, tuple):
            out, losses = out
            losses = losses if isinstance(losses, dict) else {"encoder_loss": losses}
            if not all(isinstance(loss, Tensor) and loss.dim() == 0 for loss in losses.values()):
                raise UserError(f"{self.name} may return a loss beside its output: one number, or a dict of them.")
            self.losses = losses if self.training else {}
        if len(out) != len(x) and len(out) == BUILT_IN["batch_size"](inputs):
            out = out[_graph_of_nodes(inputs)]  # it pools for itself, so each node stands for its graph
        return self.after(out) if self.after else out

    def try_out(self, features: int) -> int:
        """Runs once on a small ring, which fills in lazy sizes. Returns the output's width, or refuses the module."""
        x, inputs = torch.ones(TRIAL_NODES, features), _ring(self.sizes)
        for name, role in self.roles.items():
            if self.arguments[name] and self._value(role, x, inputs) is None:
                raise UserError(
                    f"{self.name} needs {name}, which this data does not have. Give it as an attribute of the "
                    "dataset, add it with --data.transform, or choose another model."
                )
        try:
            with torch.no_grad():
                out = self.eval()(x, inputs)
        except UserError:
            raise
        except Exception as error:  # a stranger's code may raise anything
            edges = f" and {self.sizes.edge_features} edge features" if self.sizes.edge_features else ""
            cause = " ".join(str(error).split())[:300] or type(error).__name__
            features = len(self.columns or range(features))
            raise UserError(f"{self.name} failed on a trial graph with {features} features{edges}: {cause}") from error
        self.train()
        if out.dim() != 2 or len(out) != TRIAL_NODES or not out.is_floating_point():
            raise UserError(
                f"{self.name} must return a row of floats for each node or each graph. For {TRIAL_NODES} nodes it "
                f"gave {str(out.dtype).removeprefix('torch.')} of shape {list(out.shape)}."
            )
        return out.size(1)

    def choose_features(self) -> None:
        """For a whole model: settles on the first form of the features that it can run on.

        Integers suit a model that embeds them, and not one that starts with a linear map. All features suit one with
        lazy sizes, and only the data's own one that was built for their width.
        """
        sizes, roles = self.sizes, self.roles.values()
        named = [form for name, form in sizes.attributes.items() if name in roles or WHOLE_DATA in roles]
        apart = {column for form in named for column in form.get("columns", [])}
        usual = [column for column in range(sizes.features) if column not in apart] if apart else None
        offered: list[str] = [name for name in ("x", "edge_attr") if name in sizes.attributes]
        choices = [set(names) for count in range(len(offered), -1, -1) for names in combinations(offered, count)]
        widths = [usual, *([list(range(sizes.own_features))] if 0 < sizes.own_features < sizes.features else [])]
        self.columns = usual
        if len(choices) == len(widths) == 1:
            return
        for integers, columns in product(choices, widths):
            trial = deepcopy(self)  # a failed run must not fill in lazy sizes
            trial.integers, trial.columns = integers, columns
            with suppress(UserError), torch.random.fork_rng(devices=[]):
                trial.try_out(sizes.features)
                self.integers, self.columns = integers, columns
                return

    def give_width(self, inputs: int, outputs: int) -> None:
        """For one layer of a stack, which must give `outputs` columns."""
        if "x_0" in self.arguments:
            self.initial = Dense(self.sizes.features, outputs)
        if (width := self.try_out(inputs)) != outputs:
            self.after = Dense(width, outputs)


def _ring(sizes: Sizes) -> Inputs:
    nodes = torch.arange(TRIAL_NODES)
    pattern = Pattern(
        2 * torch.arange(TRIAL_NODES + 1), torch.stack([nodes.roll(1), nodes.roll(-1)], 1).flatten(), len(nodes)
    )
    edges = len(pattern.col)
    block = Block(
        Sparse(pattern, torch.ones(edges) if sizes.weighted else None),
        edge_attr=torch.ones(edges, sizes.edge_features) if sizes.edge_features else None,
        attributes=Attributes.example(sizes.attributes, {"nodes": TRIAL_NODES, "edges": edges, "graphs": 1}),
    )
    return Inputs(torch.ones(TRIAL_NODES, sizes.features), [block])

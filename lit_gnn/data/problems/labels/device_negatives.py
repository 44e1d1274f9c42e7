"""Draws training negatives on the fast GPU path, where asking which draws were edges would wait for the device."""

import numpy as np
import torch
from torch import Tensor

from lit_gnn import gpu
from lit_gnn.data.edges import pair_codes
from lit_gnn.data.loading.batches import Examples
from lit_gnn.data.problems.labels.negatives import NegativeSampler

TRIES = 4
MAX_EDGE_SHARE = 0.1  # of all pairs. On a denser graph too many tries would fail, and the host draws.


class DeviceNegatives:
    """A NegativeSampler's draws with repeats, each the first of a few tries that is no edge."""

    def __init__(self, sampler: NegativeSampler, device: torch.device) -> None:
        self.sampler, self.device = sampler, device
        tables = sampler.sources, sampler.targets, sampler.start[sampler.group], sampler.count[sampler.group]
        self.sources, self.targets, self.first_partner, self.partners = (torch.tensor(t, device=device) for t in tables)
        self.codes = torch.tensor(np.append(sampler.codes, 2**62), device=device)  # a search never runs off the end

    @staticmethod
    def suit(sampler: NegativeSampler, device: torch.device) -> bool:
        edges = len(sampler.codes)
        return gpu.is_fast(device) and edges < MAX_EDGE_SHARE * (edges + sampler.free)

    def examples(self, positives: Tensor, each: int, shared: bool, rng: np.random.Generator) -> Examples:
        """The positives and their negatives. The two classes weigh the same."""
        positives, count = gpu.send(positives, self.device), positives.size(1)
        negatives, is_negative = self.draw(positives, each, shared, rng)
        query = torch.cat([positives, negatives], 1)
        y = (torch.arange(query.size(1), device=self.device) < count).long()
        weight = torch.cat([torch.full((count,), 0.5 / count, device=self.device), is_negative * (0.5 / count / each)])
        return Examples(query, y, weight)

    def draw(self, positives: Tensor, each: int, shared: bool, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """[2, positives * each] pairs, and which of them are negatives: where every try fails, one is not."""
        generator = gpu.generator(self.device, int(rng.integers(2**63)))
        count = positives.size(1)

        def below(limit: Tensor | int, *shape: int) -> Tensor:
            return torch.randint(2**62, shape, generator=generator, device=self.device) % limit

        if not shared:
            sources = self.sources[below(len(self.sources), count * each, TRIES)]
        else:
            ends = positives[0]
            if not self.sampler.keeps_source:
                ends = torch.where(below(2, count) > 0, ends, positives[1])
            sources = ends.view(count, 1, 1).expand(count, each, TRIES).reshape(-1, TRIES)
        targets = self.targets[self.first_partner[sources] + below(self.partners[sources], *sources.shape)]
        codes = pair_codes(torch.stack([sources, targets]), self.sampler.num_nodes, self.sampler.directed)
        fits = (sources != targets) & (self.codes[torch.searchsorted(self.codes, codes)] != codes)
        found, chosen = fits.byte().max(1, keepdim=True)
        return torch.stack([sources.gather(1, chosen), targets.gather(1, chosen)]).squeeze(2), found.squeeze(1).bool()

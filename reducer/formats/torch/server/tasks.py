"""All that the client may ask for."""

import torch

from reducer.formats.torch.server.eager import run, seconds
from reducer.formats.torch.server.exporting import decompose, import_trivial, trace
from reducer.formats.torch.server.loading import load

__all__ = ["decompose", "import_trivial", "load", "run", "seconds", "trace"]

# The first export of a process imports much of torch. Done here, it is not repeated in each fork.
torch.export.export(torch.nn.Linear(2, 2), (torch.ones(2, 2),), dynamic_shapes=({0: torch.export.Dim.AUTO},))
# The results of `empty` are then NaN, which no comparison counts.
torch.use_deterministic_algorithms(True, warn_only=True)

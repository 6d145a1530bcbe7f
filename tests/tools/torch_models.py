"""Small PyTorch models for test_torch.py. The first two fail on IREE 3.14.0."""

from collections import OrderedDict, namedtuple

import torch
from torch import nn
from torch.export import Dim
from torch.nn import functional
from torch.utils import _pytree as pytree

Pair = namedtuple("Pair", "first second")
pytree._register_namedtuple(Pair, serialized_type_name="a_library_of_the_user.Pair")


class Warp(nn.Module):
    def __init__(self):
        super().__init__()
        self.flow = nn.Conv2d(4, 2, 3, padding=1)

    def forward(self, x):
        grid = (3 * self.flow(x)).permute(0, 2, 3, 1)
        return functional.grid_sample(x, grid, padding_mode="border", align_corners=False)


class Head(nn.Module):
    def forward(self, x):
        return torch.cummax(x, 1).values + torch.searchsorted(torch.linspace(-1, 1, 8), x)


class Branch(nn.Module):
    """The importer has no `cond`."""

    def forward(self, x):
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x.tanh(),)).exp()


class Stateful(nn.Module):
    """Has a dynamic dim, an argument that is no tensor, a buffer that changes, and a class of its own."""

    def __init__(self):
        super().__init__()
        self.embed, self.norm = nn.Embedding(40, 8), nn.BatchNorm1d(8)
        self.register_buffer("total", torch.zeros(8))

    def forward(self, ids, scale):
        x = self.norm(self.embed(ids).transpose(1, 2)).transpose(1, 2)
        self.total.add_(x.sum((0, 1)))
        left, right = x.bfloat16().reshape(-1, 8).split(4, 1)
        return Pair((left * scale).float(), right.float().view(ids.shape[0], -1))


class Placed(nn.Module):
    """Has a device wherever an export can hold one."""

    def __init__(self):
        super().__init__()
        self.linear, self.offset = nn.Linear(4, 4), torch.rand(4)
        self.register_buffer("scale", torch.rand(4), persistent=False)

    def forward(self, x):
        with torch.autocast(x.device.type, torch.bfloat16):
            y = self.linear(x) + torch.arange(4, device=x.device)
        y = y.to(x.device, torch.float32) * self.scale + self.offset
        return y.view(2, 2, 2).transpose(0, 1).reshape(8) + torch.ones(8, device=x.device)


class PlacedBranch(nn.Module):
    def forward(self, x):
        return torch.cond(x.sum() > 0, lambda x: x + torch.ones(3, device=x.device), torch.cos, (x,))


def placed():
    return Placed(), (torch.randn(2, 4),), None


def placed_branch():
    return PlacedBranch(), (torch.randn(3),), None


def warp():
    layers = (
        nn.Conv2d(3, 4, 3, padding=1),
        nn.SiLU(),
        nn.GroupNorm(2, 4),
        Warp(),
        nn.Flatten(),
        nn.Linear(256, 5),
    )
    return nn.Sequential(*layers), (torch.randn(1, 3, 8, 8),), None


def head():
    return nn.Sequential(OrderedDict(secret=nn.Linear(16, 16), best=Head())), (torch.randn(2, 5, 16),), None


def branch():
    return Branch(), (torch.randn(3),), None


def normed():
    """IREE has no weight norm, and PyTorch can decompose it in two steps."""
    return nn.utils.parametrizations.weight_norm(nn.Linear(4, 3)), (torch.randn(2, 4),), None


def wide():
    return nn.Sequential(nn.Embedding(90_000, 100), nn.LayerNorm(100)), (torch.tensor([0, 8999]),), None


def narrow():
    """iree-turbine 3.9 fails on a constant of more than 1,024 bfloat16 numbers."""
    return nn.Embedding(40, 40).bfloat16(), (torch.tensor([0, 39]),), None


def stateful():
    return Stateful(), (torch.randint(0, 40, (2, 5)), 3), ({1: Dim.AUTO}, None)


def save(make):
    torch.manual_seed(0)
    model, inputs, dynamic_shapes = make()
    path = f"{make.__name__}.pt2"
    torch.export.save(torch.export.export(model.eval(), inputs, dynamic_shapes=dynamic_shapes), path)
    return path

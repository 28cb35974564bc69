"""SimpleViT (Beyer, Zhai and Kolesnikov, arXiv 2205.01580): fixed position code, no class token, no dropout."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .common import Blueprint

DEPTH = 6


def position_code(side: int, dim: int) -> Tensor:
    rows, columns = torch.cartesian_prod(torch.arange(side), torch.arange(side)).T[:, :, None]
    omega = 10000 ** -torch.linspace(0, 1, dim // 4)
    return torch.cat([wave(place * omega) for place in (columns, rows) for wave in (torch.sin, torch.cos)], 1)


class Attention(nn.Module):
    def __init__(self, dim: int) -> None:
        super().__init__()
        self.heads = max(1, dim // 64)
        self.qkv = nn.Linear(dim, 3 * 64 * self.heads, bias=False)
        self.out = nn.Linear(64 * self.heads, dim, bias=False)

    def forward(self, tokens: Tensor) -> Tensor:
        q, k, v = self.qkv(tokens).unflatten(2, (3, self.heads, 64)).permute(2, 0, 3, 1, 4).unbind(0)
        return self.out(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))


class Block(nn.Module):
    def __init__(self, dim: int) -> None:
        super().__init__()
        self.attn = nn.Sequential(nn.LayerNorm(dim), Attention(dim))
        self.mlp = nn.Sequential(nn.LayerNorm(dim), nn.Linear(dim, dim), nn.GELU(), nn.Linear(dim, dim))

    def forward(self, tokens: Tensor) -> Tensor:
        tokens = tokens + self.attn(tokens)
        return tokens + self.mlp(tokens)


class SimpleViT(nn.Module):
    stage_names = ("blocks.1", "blocks.2", "blocks.3", "blocks.4")
    positions: Tensor

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        dim, longest = blueprint.scaled(512), max(blueprint.size)
        self.patch = max(4, math.ceil(longest / 8))
        self.side = math.ceil(longest / self.patch)
        self.image_size = self.side * self.patch
        values = blueprint.channels * self.patch**2
        self.embed = nn.Sequential(nn.LayerNorm(values), nn.Linear(values, dim), nn.LayerNorm(dim))
        self.register_buffer("positions", position_code(self.side, dim), persistent=False)
        self.blocks = nn.Sequential(*(Block(dim) for _ in range(DEPTH)))
        self.head = nn.Sequential(nn.LayerNorm(dim), nn.Linear(dim, blueprint.classes))

    def forward(self, x: Tensor) -> Tensor:
        cut = (self.side, self.patch)
        patches = x.unflatten(3, cut).unflatten(2, cut).permute(0, 2, 4, 3, 5, 1).flatten(3).flatten(1, 2)
        return self.head(self.blocks(self.embed(patches) + self.positions).mean(1))


def build(blueprint: Blueprint) -> nn.Module:
    return SimpleViT(blueprint)

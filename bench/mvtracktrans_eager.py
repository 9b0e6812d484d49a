#!/usr/bin/env python3
"""MVTrackTrans from PyTorch's stock operators, run eagerly in float32, with nothing fused or folded.

    mvtracktrans_eager.py [--device cuda] [--threads N] [--steps 2]

It is the speed baseline, and the reference for the tests. Prints the median seconds per step at
Wildtrack's size, on random weights, and the peak megabytes.
"""

import argparse
import functools
import math
import resource
import statistics
import time
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as f

Weights = Callable[[str, tuple[int, ...]], Tensor]
SLICES = 4


def sample(maps: Tensor, points: Tensor) -> Tensor:
    return f.grid_sample(maps, 2 * points - 1, align_corners=False)


def upsample_2x(maps: Tensor, align_corners: bool) -> Tensor:
    return f.interpolate(maps, scale_factor=2, mode="bilinear", align_corners=align_corners)


def make_cell_centres(feature_map: Tensor) -> Tensor:
    y, x = ((torch.arange(n, device=feature_map.device) + 0.5) / n for n in feature_map.shape[2:])
    return torch.stack(torch.meshgrid(x, y, indexing="xy"), 2)


def encode_positions(feature_map: Tensor) -> Tensor:
    frequencies = 10_000 ** (-torch.arange(16, device=feature_map.device) / 16)
    angles = 2 * math.pi * make_cell_centres(feature_map).flip(2)[..., None] * frequencies
    return torch.stack([angles.sin(), angles.cos()], -1).view(-1, 64)


class Network:
    def __init__(self, weights: Weights) -> None:
        self.read = functools.cache(weights)

    def read_vectors(self, name: str, size: int, *parts: str) -> list[Tensor]:
        return [self.read(f"{name}.{part}", (size,)) for part in parts or ("weight", "bias")]

    def linear(self, name: str, x: Tensor, outputs: int, bias: bool = True) -> Tensor:
        weight = self.read(name + ".weight", (outputs, x.shape[-1]))
        return f.linear(x, weight, self.read_vectors(name, outputs, "bias")[0] if bias else None)

    def pointwise(self, name: str, x: Tensor, outputs: int, bias: bool = False) -> Tensor:
        weight = self.read(name + ".weight", (outputs, x.shape[1]))[..., None, None]
        return f.conv2d(x, weight, self.read_vectors(name, outputs, "bias")[0] if bias else None)

    def conv(self, name: str, x: Tensor, outputs: int, kernel: int = 3, stride: int = 1) -> Tensor:
        weight = self.read(name + ".weight", (outputs, x.shape[1], kernel, kernel))
        return f.conv2d(x, weight, None, stride, kernel // 2)

    def batch_norm(self, name: str, x: Tensor) -> Tensor:
        parts = "running_mean", "running_var", "weight", "bias"
        return f.batch_norm(x, *self.read_vectors(name, x.shape[1], *parts))

    def add_and_norm(self, name: str, x: Tensor, added: Tensor) -> Tensor:
        return f.layer_norm(x + added, (64,), *self.read_vectors(name + ".norm", 64))

    def feed_forward(self, name: str, x: Tensor) -> Tensor:
        hidden = self.linear(name + ".widen", x, 512).relu()
        return self.add_and_norm(name, x, self.linear(name + ".narrow", hidden, 64))

    def attention(self, name: str, x: Tensor, source: Tensor) -> Tensor:
        query, key, value = (
            self.linear(f"{name}.{part}", y, 64, part != "key").view(-1, 8, 8).transpose(0, 1)
            for part, y in (("query", x), ("key", source), ("value", source))
        )
        mixed = f.scaled_dot_product_attention(query, key, value).transpose(0, 1).flatten(1)
        return self.add_and_norm(name, x, self.linear(name + ".out", mixed, 64))

    def deformable(
        self, name: str, x: Tensor, query: Tensor, reference: Tensor, maps: list[Tensor]
    ) -> Tensor:
        offsets = self.linear(name + ".offsets", query, 192).view(-1, 8, 3, 4, 2)
        weights = self.linear(name + ".weights", query, 96).view(-1, 8, 12).softmax(2)
        samples = []
        for level, bev in enumerate(maps):
            rows, columns = bev.shape[2:]
            values = self.pointwise(name + ".value", bev, 64, True).reshape(8, 8, rows, columns)
            grid = reference[:, None, None] + offsets[:, :, level] / x.new_tensor([columns, rows])
            samples.append(sample(values, grid.transpose(0, 1)))
        mixed = (torch.cat(samples, 3) * weights.transpose(0, 1)[:, None]).sum(3).flatten(0, 1).T
        return self.add_and_norm(name, x, self.linear(name + ".out", mixed, 64))

    def heatmap_head(self, name: str, x: Tensor) -> Tensor:
        mixed = f.instance_norm(self.conv(name + ".mix", x, 64)).relu()
        return self.pointwise(name + ".logit", mixed, 1, True)[:, 0]

    def backbone(self, x: Tensor) -> list[Tensor]:
        x = self.batch_norm("backbone.bn1", self.conv("backbone.conv1", x, 64, 7, 2)).relu()
        x = f.max_pool2d(x, 3, 2, 1)
        levels = []
        for stage, width in enumerate((64, 128, 256), 1):
            for block in range(2):
                name, stride = f"backbone.layer{stage}.{block}.", width // x.shape[1]
                y = self.batch_norm(name + "bn1", self.conv(name + "conv1", x, width, 3, stride))
                y = self.batch_norm(name + "bn2", self.conv(name + "conv2", y.relu(), width))
                if stride > 1:
                    x = self.conv(name + "downsample.0", x, width, 1, stride)
                    x = self.batch_norm(name + "downsample.1", x)
                x = (x + y).relu()
            levels.append(x)
        return levels

    def view_keys(self, levels: list[Tensor]) -> tuple[Tensor, Tensor]:
        x = levels[2]
        for level in (1, 0):
            both = torch.cat([levels[level], upsample_2x(x, False)], 1)
            x = self.pointwise(f"view.merge.{level}", both, 256)
        features = self.pointwise("view.out", x, 64)
        logits = self.heatmap_head("view.head", features)
        scores = logits.sigmoid() * (logits == f.max_pool2d(logits, 3, 1, 1))
        best, cells = scores.flatten(1).topk(200)
        keys = features.flatten(2).mT.gather(1, cells[..., None].expand(-1, -1, 64))
        return logits, keys[best > 0.4]

    def lift(self, name: str, maps: Tensor, grid: Tensor, rows: int) -> Tensor:
        width = maps.shape[1]
        by_view = grid.transpose(0, 1).unflatten(1, (-1, SLICES))
        visible = (by_view[:, None, ..., 0] >= 0).float()
        weights = visible / visible.sum(0).clamp(min=1)
        samples = sample(maps, by_view)
        mean = torch.einsum("vcns,vns->cns", samples, weights[:, 0])
        variance = torch.einsum("vcns,vns->cns", samples.square_(), weights[:, 0]) - mean**2
        x = self.pointwise(name + ".fuse", torch.cat([mean, variance])[None], width)
        x = self.pointwise(name + ".fuse_out", f.instance_norm(x).relu(), width)
        x = x.permute(0, 3, 1, 2).reshape(1, SLICES * width, rows, -1)
        x = f.instance_norm(self.pointwise(name + ".collapse", x, width)).relu()
        x = self.pointwise(name + ".collapse_out", x, width, True)
        x = self.pointwise(name + ".project", x, 64, True)
        return f.group_norm(x, 32, *self.read_vectors(name + ".norm", 64))

    def memory(self, levels: list[Tensor], grid: Tensor, rows: int, columns: int) -> list[Tensor]:
        cells = [rows * columns >> 2 * level for level in range(3)]
        voxels = grid.split([SLICES * count for count in cells])
        maps = [self.lift(f"lift.{i}", levels[i], voxels[i], rows >> i) for i in range(3)]
        codes = self.read("encoder.level_codes", (3, 64))
        positions = torch.cat([encode_positions(bev) + code for bev, code in zip(maps, codes)])
        references = torch.cat([make_cell_centres(bev).view(-1, 2) for bev in maps])
        x = torch.cat([bev[0].flatten(1).T for bev in maps])
        for layer in range(6):
            name = f"encoder.layers.{layer}."
            x = self.deformable(name + "attention", x, x + positions, references, maps)
            x = self.feed_forward(name + "feed_forward", x)
            maps = [part.T.reshape(bev.shape) for part, bev in zip(x.split(cells), maps)]
        return maps

    def deformable_block(self, name: str, x: Tensor) -> Tensor:
        offset_mask = self.conv(name + ".steering", x, 27)[0].permute(1, 2, 0)
        offset_mask = offset_mask + self.read_vectors(name + ".steering", 27, "bias")[0]
        taps = []
        for tap in range(9):
            offset = offset_mask[..., 2 * tap : 2 * tap + 2] + x.new_tensor([tap % 3, tap // 3]) - 1
            grid = make_cell_centres(x) + offset / x.new_tensor([x.shape[3], x.shape[2]])
            taps.append(sample(x, grid[None]) * offset_mask[..., 18 + tap].sigmoid())
        weight = self.read(name + ".mix.weight", (64, 64, 3, 3)).view(64, -1, 1, 1)
        mixed = f.conv2d(torch.stack(taps, 2).flatten(1, 2), weight)
        return self.batch_norm(name + ".norm", mixed).relu()

    def heatmap(self, maps: list[Tensor]) -> Tensor:
        x = self.deformable_block("heatmap.blocks.0", maps[1] + upsample_2x(maps[2], True))
        x = self.deformable_block("heatmap.blocks.1", maps[0] + upsample_2x(x, True))
        return self.heatmap_head("heatmap.head", self.deformable_block("heatmap.blocks.2", x))

    def sample_track_features(self, maps: list[Tensor], points: Tensor) -> Tensor:
        return torch.stack([sample(bev, points[None, None])[0, :, 0].T for bev in maps]).mean(0)

    def offsets(self, points: Tensor, features: Tensor, keys: Tensor, maps: list[Tensor]) -> Tensor:
        x = self.feed_forward("tracks.query", features)
        for layer in range(4):
            name = f"tracks.interactions.{layer}."
            x = self.feed_forward(
                name + "feed_forward", self.attention(name + "attention", x, keys)
            )
        for layer in range(6):
            name = f"tracks.layers.{layer}."
            x = self.attention(name + "self_attention", x, x)
            x = self.deformable(name + "attention", x, x, points, maps)
            x = self.feed_forward(name + "feed_forward", x)
        return self.linear("tracks.offset", f.silu(self.linear("tracks.hidden", x, 64)), 2)

    def step(self, inputs: dict[str, Tensor], rows: int, columns: int) -> dict[str, Tensor]:
        levels = self.backbone(inputs["pictures"].permute(0, 3, 1, 2).contiguous())
        view_logits, keys = self.view_keys(levels)
        maps = self.memory(levels, inputs["places"], rows, columns)
        return {
            "view_logits": view_logits,
            "ground_logits": self.heatmap(maps),
            "next_recalled": self.sample_track_features(maps, inputs["points"]),
            "offsets": self.offsets(inputs["points"], inputs["recalled"], keys, maps),
        }


def make_inputs(views: int, size: tuple[int, int], cells: int, tracks: int) -> dict[str, Tensor]:
    # Neighbouring voxels project to nearby points, and each is visible in about 2/3 of the views.
    voxel = torch.arange(SLICES * cells * 21 // 16)[:, None, None]
    grid = 0.5 + 0.5 * torch.sin(voxel * torch.rand(views, 2) / cells**0.5 + torch.rand(views, 2))
    return {
        "pictures": torch.randn(views, *size, 3),
        "places": grid.where(grid[..., :1] < 0.75, -1),
        "points": torch.rand(tracks, 2),
        "recalled": torch.randn(tracks, 64),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--steps", type=int, default=2)
    parser.add_argument("--bf16", action="store_true", help="run under bfloat16 autocast")
    args = parser.parse_args()
    torch.set_num_threads(args.threads)

    def generate_weights(_name: str, shape: tuple[int, ...]) -> Tensor:
        noise = torch.rand(shape, device=args.device)
        return noise if len(shape) == 1 else (noise - 0.5) * 3 / math.prod(shape[1:]) ** 0.5

    network = Network(generate_weights)
    inputs = {k: v.to(args.device) for k, v in make_inputs(7, (720, 1280), 120 * 360, 25).items()}
    seconds = []
    with torch.no_grad(), torch.autocast(args.device, torch.bfloat16, enabled=args.bf16):
        for _ in range(args.steps + 1):
            start = time.perf_counter()
            network.step(inputs, 120, 360)["offsets"].cpu()
            seconds.append(time.perf_counter() - start)
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 // 1_000_000
    print(f"{statistics.median(seconds[1:]):.4f} {peak_mb}")


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""The speed baseline for the person detector: the reference implementation, run eagerly in float32.

    detr_eager.py [--device cuda] [--threads N] [--steps 5]

Needs transformers. The weights are random. Prints the median seconds for four 960 x 540 images,
at batch size 1 or 4, whichever is faster. Resizing is not timed.
"""

import argparse
import statistics
import time

import torch
from transformers import DetrConfig, DetrForObjectDetection, ResNetConfig


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--steps", type=int, default=5)
    parser.add_argument("--bf16", action="store_true", help="run under bfloat16 autocast")
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    config = DetrConfig(backbone_config=ResNetConfig(out_features=["stage4"]), num_labels=91)
    model = DetrForObjectDetection(config).to(args.device).eval()
    images = torch.randn(4, 3, 540, 960, device=args.device)
    medians = []
    with torch.no_grad(), torch.autocast(args.device, torch.bfloat16, enabled=args.bf16):
        for batch in (1, 4):
            seconds = []
            for _ in range(args.steps + 1):
                start = time.perf_counter()
                for chunk in images.split(batch):
                    model(chunk).pred_boxes.cpu()
                seconds.append(time.perf_counter() - start)
            medians.append(statistics.median(seconds[1:]))
    print(f"{min(medians):.4f}")


if __name__ == "__main__":
    main()

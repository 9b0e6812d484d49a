"""Writes detr.safetensors and mvtracktrans.safetensors. Needs torch, transformers and timm."""

import math
import sys
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from transformers import DetrForObjectDetection

directory = Path(__file__).parent
sys.path.insert(0, str(directory.parent.parent / "bench"))
import mvtracktrans_eager

torch.set_grad_enabled(False)
torch.manual_seed(1)


def generate_weights(name, shape):
    """Reproduces core/models/random_weights.cc for this network's tensor names."""
    state = 0xCBF29CE484222325
    for byte in name.encode():
        state = (state ^ byte) * 0x100000001B3 % 2**64
    steps = np.arange(1, math.prod(shape) + 1, dtype=np.uint64)
    z = np.uint64(state) + steps * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ z >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ z >> 27) * np.uint64(0x94D049BB133111EB)
    uniform = ((z ^ z >> 31) >> 40) / 2**23 - 1
    if name.endswith(".running_var"):
        centre, half_width = 1, 0.5
    elif name.endswith((".bias", ".running_mean")):
        centre, half_width = 0, 0.125
    elif len(shape) == 1:
        centre, half_width = 1, 0.25
    else:
        centre, half_width = 0, (3 / math.prod(shape[1:])) ** 0.5
    return torch.tensor(centre + half_width * uniform).float().view(shape)


crops = load_file(directory / "mitracker/crops.safetensors")["search"] / 255
crops = (crops - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor([0.229, 0.224, 0.225])

detr = DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50").eval()
out = detr(crops[:1, :250].permute(0, 3, 1, 2))
save_file({"logits": out.logits, "boxes": out.pred_boxes}, directory / "detr.safetensors")

inputs = mvtracktrans_eager.make_inputs(3, (64, 96), 12 * 20, 3)
inputs["pictures"] = crops[:, 150:214, 130:226]
out = mvtracktrans_eager.Network(generate_weights).step(inputs, 12, 20)
del inputs["pictures"]
tensors = {k: v.contiguous() for k, v in (inputs | out).items()}
save_file(tensors, directory / "mvtracktrans.safetensors")

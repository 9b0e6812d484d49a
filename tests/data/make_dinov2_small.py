"""Writes dinov2_small.safetensors. Needs torch and transformers."""

from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from transformers import Dinov2Model

here = Path(__file__).parent
crop = load_file(here / "mitracker/crops.safetensors")["search"][:1] / 255
crop = (crop - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor([0.229, 0.224, 0.225])
model = Dinov2Model.from_pretrained("facebook/dinov2-small").eval()
with torch.no_grad():
    tokens = model(crop.permute(0, 3, 1, 2)).last_hidden_state
save_file({"every_13th_token": tokens[:, ::13].contiguous()}, here / "dinov2_small.safetensors")

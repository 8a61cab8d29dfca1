"""Inference of a ResNet-50 with random weights. It has no markers.

argus run -- python examples/programs/convnet.py [--compile]
"""

import sys

import torch
import torchvision
from steps import run_steps

torch.manual_seed(0)
model = torchvision.models.resnet50().cuda().half().eval().to(memory_format=torch.channels_last)
images = torch.randn(128, 3, 224, 224, device="cuda").half().to(memory_format=torch.channels_last)
forward = torch.compile(model) if "--compile" in sys.argv else model
run_steps(torch.no_grad()(lambda: forward(images).amax()))

"""Loads pretrained image models from torchvision, timm and Hugging Face, with one interface."""

from study.nn.backbones.backbone import Backbone
from study.nn.backbones.loading import load_backbone

__all__ = ["Backbone", "load_backbone"]

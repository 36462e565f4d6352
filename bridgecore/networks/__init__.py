"""Denoising networks. They know nothing of processes."""

from bridgecore.networks.attention import Attention
from bridgecore.networks.dtdit import DTDiT
from bridgecore.networks.mlp import MLP
from bridgecore.networks.unet import UNet

__all__ = ["MLP", "Attention", "DTDiT", "UNet"]

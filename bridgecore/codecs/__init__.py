"""Codecs carry samples between their stored form and the space in which bridges run."""

from bridgecore.codecs.autoencoder import Autoencoder
from bridgecore.codecs.base import Identity
from bridgecore.codecs.lift import Lift
from bridgecore.codecs.lossless import Blocks, Slices, Wavelet
from bridgecore.codecs.multiview import MultiView
from bridgecore.codecs.pretrained import Pretrained
from bridgecore.codecs.sides import Codecs
from bridgecore.codecs.voxel import VoxelAutoencoder

__all__ = [
    "Autoencoder",
    "Blocks",
    "Codecs",
    "Identity",
    "Lift",
    "MultiView",
    "Pretrained",
    "Slices",
    "VoxelAutoencoder",
    "Wavelet",
]

"""The kinds of data. Each `Modality` holds all that follows from one."""

from bridgecore.modalities.pictures import Pictures
from bridgecore.modalities.vectors import Vectors
from bridgecore.modalities.views import Views
from bridgecore.modalities.voxels import Voxels

__all__ = ["Pictures", "Vectors", "Views", "Voxels"]

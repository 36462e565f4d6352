"""A forward-looking sonar and a camera at one point, by ray casting. The constants are ours."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.ndimage import map_coordinates

from bridgecore.modalities.domains import cast
from bridgecore.tasks.sonar.scenes import Scene
from bridgecore.tasks.sonar.sensors import Fan

#: Metres above the seabed, and the sonar's nearest and farthest range.
ALTITUDE, NEAR, FAR = 1.2, 1.4, 5.0
#: Degrees: the sonar's aperture, the depressions that a beam spans, and the camera's pitch.
APERTURE, DEPRESSIONS, PITCH = 56.0, (2.0, 62.0), 33.0
RAYS_A_BIN = 4
#: The receiver's own noise, as an intensity. It is what shadows show.
NOISE_FLOOR = 0.022
#: Per metre, in red, green and blue; and the colour of endless water.
ATTENUATION, VEIL = np.array([(0.3, 0.12, 0.16), (0.05, 0.3, 0.27)], np.float32)
_ORIGIN, _SUN = np.array([0, 0, ALTITUDE]), np.array([0.2, -0.3, 0.93], np.float32)


@dataclass(frozen=True)
class Rig:
    size: int
    #: How many independent echoes a pixel averages. Speckle's relative variance is its inverse.
    looks: float

    @cached_property
    def fan(self) -> Fan:
        far = 0.5 / np.sin(np.radians(APERTURE / 2))
        top = 0.5 - far * (1 - NEAR / FAR * np.cos(np.radians(APERTURE / 2))) / 2
        return Fan((0.5, float(top + far)), APERTURE, (float(far * NEAR / FAR), float(far)))

    def echoes(self, scene: Scene) -> np.ndarray:
        """(ranges, beams) mean intensities, nearest first. A beam sums all its elevations.

        The gain rises with range, as in a real sonar, so that a flat seabed is nearly even.
        """
        directions, spacing = self._beams
        distance, normals, materials = scene.cast(_ORIGIN, directions)
        place = ((distance - NEAR) / (FAR - NEAR) * self.size - 0.5).clip(-2, self.size + 1)
        facing = np.abs(np.einsum("...i,...i", normals, directions))
        power = materials[..., 3] * facing * spacing * distance.clip(max=FAR) ** 2.6
        # Each return is shared between its two nearest bins. Two more at each end take the rest.
        low, bins = np.floor(place), self.size + 5
        index = ((low + 2).astype(int) * self.size + np.arange(self.size)).ravel()
        total = sum(
            np.bincount(index + shift * self.size, (power * share).ravel(), bins * self.size)
            for shift, share in enumerate((1 + low - place, place - low))
        )
        found = np.reshape(total, (bins, self.size))[2 : self.size + 2]
        return NOISE_FLOOR + 0.2 * found * self.size / (FAR - NEAR)

    def sonar(self, echoes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The fan picture: amplitude, under fresh multiplicative speckle."""
        places = self.fan.coordinates((self.size,) * 2) * self.size - 0.5
        intensity = map_coordinates(echoes, places, order=1, mode="nearest")
        intensity *= rng.gamma(self.looks, 1 / self.looks, intensity.shape)
        return cast(230 * np.tanh(intensity**0.5) * self.fan.inside(intensity.shape), "uint8")

    def camera(self, scene: Scene, turbidity: float) -> np.ndarray:
        """Light fades by wavelength on its way, and backscatter takes its place."""
        distance, normals, materials = scene.cast(_ORIGIN, self._pixels)
        lit = materials[..., :3] * (0.45 + 0.75 * np.abs(normals @ _SUN))[..., None]
        through = np.exp(-distance.clip(max=99)[..., None] * ATTENUATION * turbidity)
        fine = lit * through + VEIL * (1 - through)
        colours = (fine[::2, ::2] + fine[1::2, ::2] + fine[::2, 1::2] + fine[1::2, 1::2]) / 4
        return cast(255 * colours ** (1 / 1.5), "uint8")

    @cached_property
    def _beams(self) -> tuple[np.ndarray, np.ndarray]:
        """Directions, and the angle that each stands for. They crowd towards the horizon, so that
        every bin of far seabed is hit."""
        highest, lowest = np.radians(np.add(DEPRESSIONS, 5))
        edges = np.geomspace(highest, lowest, RAYS_A_BIN * self.size + 1)
        down = (edges[1:] + edges[:-1])[:, None] / 2 - np.radians(5)
        bearing = np.radians(APERTURE) * ((np.arange(self.size) + 0.5) / self.size - 0.5)
        parts = np.sin(bearing) * np.cos(down), np.cos(bearing) * np.cos(down), -np.sin(down)
        return np.stack(np.broadcast_arrays(*parts), -1, dtype=np.float32), np.diff(edges)[:, None]

    @cached_property
    def _pixels(self) -> np.ndarray:
        """Four rays a pixel."""
        offsets = ((np.arange(2 * self.size) + 0.5) / self.size - 1) * np.tan(np.radians(24))
        down, across = np.meshgrid(offsets, offsets, indexing="ij")
        cos, sin = np.cos(np.radians(PITCH)), np.sin(np.radians(PITCH))
        rays = np.stack([across, cos - down * sin, -sin - down * cos], -1)
        return (rays / np.linalg.norm(rays, axis=-1, keepdims=True)).astype(np.float32)

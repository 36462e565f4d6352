"""Simulated haze, by the atmospheric scattering model: I = J·τ + A·(1 − τ), τ = exp(−β·depth).

DCDB gives no constants, so these are ours. Depth runs from 0 to 1.
"""

from dataclasses import dataclass, field

import numpy as np

from bridgecore.data.simulations import Simulation, Window
from bridgecore.errors import BridgecoreError
from bridgecore.modalities.domains import cast
from bridgecore.settings import Share, Weight

CLEAR = "clear"
WAVES = 3


@dataclass(frozen=True)
class Haze(Simulation, name="haze"):
    unchanged = CLEAR

    #: The ranges from which training draws β and the airlight's brightness.
    density: tuple[Weight, ...] = (0.3, 3.0)
    airlight: tuple[Share, ...] = (0.7, 1.0)
    #: The airlight's channels differ from its brightness by up to this.
    tint: Share = 0.03
    #: The share of training pictures that stay clear, so that a model learns to leave those alone.
    clear: Share = 0.15
    #: The share of training pictures and guides that first get a darker tone curve. Without it, a
    #: model learns one camera's exposure, and mistakes another's for haze or for its absence.
    retoned: Share = 0.6
    #: The fixed β of each test density.
    tested: dict[str, Weight] = field(
        default_factory=lambda: {"light": 0.8, "medium": 1.6, "dense": 2.6}
    )

    def __post_init__(self) -> None:
        for name, ends in {"density": self.density, "airlight": self.airlight}.items():
            if len(ends) != 2 or ends[0] > ends[1]:
                raise BridgecoreError(f"haze.{name} must be a lowest and a highest value")
        if not self.tested or CLEAR in self.tested:
            raise BridgecoreError(f"haze.tested must name densities other than '{CLEAR}'")

    def draw(
        self,
        target: np.ndarray,
        guide: np.ndarray,
        depth: np.ndarray | None,
        window: Window,
        rng: np.random.Generator,
    ) -> dict[str, np.ndarray]:
        clean = self.retone(target, rng)
        hazy = self.apply(clean, depth, rng, window=window)
        return {"source": hazy, "target": clean[window], "guide": self.retone(guide, rng)}

    def retone(self, picture: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if rng.random() >= self.retoned or picture.dtype != np.uint8:
            return picture
        black, white = rng.uniform(0, 0.2), min(1.0, rng.uniform(0.3, 1.5))
        levels = ((np.arange(256) / 255 - black) / (1 - black)).clip(0) ** rng.uniform(1, 2.5)
        return cast(255 * white * levels, "uint8").take(picture)

    def apply(
        self,
        picture: np.ndarray,
        depth: np.ndarray | None,
        rng: np.random.Generator,
        density: float | None = None,
        window: Window = (slice(None), slice(None)),
    ) -> np.ndarray:
        """A window of an 8-bit picture, hazed. `depth` is 16-bit; without it, a proxy is drawn."""
        drawn = rng.uniform(min(self.density), max(self.density)) * (rng.random() >= self.clear)
        brightness = rng.uniform(min(self.airlight), max(self.airlight))
        airlight = brightness + self.tint * rng.uniform(-1, 1, picture.shape[2:])
        far = (
            depth_proxy(picture.shape[:2], rng, window) if depth is None else depth[window] / 65535
        )
        through = np.exp(-(drawn if density is None else density) * far, dtype=np.float32)
        through = through[..., None] if picture.ndim == 3 else through
        glow = 255 * np.float32(np.clip(airlight, 0, 1))
        return cast((picture[window] - glow) * through + glow, "uint8")


def depth_proxy(size: tuple[int, ...], rng: np.random.Generator, window: Window) -> np.ndarray:
    """Ground that recedes from 0.3 at the bottom to 0.9 at a random horizon, under slow waves."""
    down, across = (
        np.linspace(0, 1, n, dtype=np.float32)[part] for n, part in zip(size, window, strict=True)
    )
    depth = np.interp(down, (rng.uniform(0.1, 0.5), 1), (0.9, 0.3)).astype(np.float32)[:, None]
    for rows, columns, first, second in rng.uniform(0, 2 * np.pi, (WAVES, 4)).astype(np.float32):
        depth = depth + 0.07 * np.outer(
            np.cos(rows * down + first), np.cos(columns * across + second)
        )
    return depth.clip(0, 1)

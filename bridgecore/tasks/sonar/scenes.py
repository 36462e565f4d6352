"""Random patches of seabed with debris on them. Lengths are metres; y is ahead, and z is up."""

from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, cast

import numpy as np
import open3d
from scipy.spatial.transform import Rotation


class Material(NamedTuple):
    #: Red, green and blue albedo, then the strength of its echo.
    red: float
    green: float
    blue: float
    echo: float


SAND, GRAVEL = Material(0.85, 0.78, 0.58, 0.3), Material(0.22, 0.23, 0.2, 1.1)
#: Each kind of debris has its usual material.
DEBRIS = {
    "crate": Material(0.9, 0.45, 0.15, 2.2),
    "drum": Material(0.2, 0.35, 0.8, 2.6),
    "float": Material(1.0, 0.9, 0.3, 3.0),
    "tyre": Material(0.06, 0.06, 0.07, 1.8),
    "rock": Material(0.35, 0.33, 0.3, 1.5),
}


class Body(NamedTuple):
    vertices: np.ndarray
    triangles: np.ndarray
    material: Material


class Hits(NamedTuple):
    #: Infinite for a miss.
    distance: np.ndarray
    normals: np.ndarray
    #: (…, 4), as in `Material`.
    materials: np.ndarray


@dataclass
class Scene:
    """The seabed is the plane z = 0. Waves of (x, y, phase) lay patches of gravel on its sand."""

    bodies: list[Body]
    waves: np.ndarray

    def __post_init__(self) -> None:
        floor = np.array([[-50, -50, 0], [50, -50, 0], [50, 50, 0], [-50, 50, 0]])
        bodies = [Body(floor, np.array([[0, 1, 2], [0, 2, 3]]), SAND), *self.bodies]
        self._caster = cast(Any, open3d.t.geometry.RaycastingScene(nthreads=1))
        for vertices, triangles, _ in bodies:
            self._caster.add_triangles(vertices.astype(np.float32), triangles.astype(np.uint32))
        self._materials = np.array([body.material for body in bodies], np.float32)

    def cast(self, origin: np.ndarray, directions: np.ndarray) -> Hits:
        rays = np.concatenate(np.broadcast_arrays(origin, directions), -1, dtype=np.float32)
        found = self._caster.cast_rays(rays, nthreads=1)
        distance, body = found["t_hit"].numpy(), found["geometry_ids"].numpy()
        places = rays[..., :2] + distance.clip(max=50)[..., None] * rays[..., 3:5]
        waves = self.waves.astype(np.float32)
        level = np.sin(places @ waves[:2] + waves[2]).sum(-1)
        gravel = (level + 0.2).clip(0, 1) * (body == 0)
        materials = self._materials.take(body, 0, mode="clip")
        materials += gravel[..., None] * np.subtract(GRAVEL, SAND, dtype=np.float32)
        return Hits(distance, found["primitive_normals"].numpy(), materials)


def draw_scene(rng: np.random.Generator, aperture: float, reach: tuple[float, float]) -> Scene:
    """Two to five bodies, within `aperture` degrees and between two distances along the floor."""
    bodies = []
    for kind in rng.choice(list(DEBRIS), rng.integers(2, 6)).tolist():
        vertices, triangles = _shape(kind)
        stretch = rng.uniform(0.7, 1.3, 3) if kind in ("crate", "rock") else 1
        tilt = np.pi / 2 * (kind == "drum" and rng.random() < 0.5)
        turn = Rotation.from_euler("xz", [tilt, rng.uniform(0, np.pi)])
        vertices = turn.apply(vertices * stretch * rng.uniform(0.35, 0.6))
        distance, bearing = rng.uniform(*reach), np.radians(aperture) * rng.uniform(-0.42, 0.42)
        ground = -vertices[:, 2].min() * (0.4 if kind == "rock" else 1)
        place = np.array([distance * np.sin(bearing), distance * np.cos(bearing), ground])
        material = Material(*np.multiply(DEBRIS[kind], rng.uniform(0.85, 1.15, 4)))
        bodies.append(Body(vertices + place, triangles, material))
    return Scene(bodies, np.vstack([rng.normal(0, 1.4, (2, 4)), rng.uniform(0, 2 * np.pi, 4)]))


@cache
def _shape(kind: str) -> tuple[np.ndarray, np.ndarray]:
    """About one unit across, and centred."""
    meshes = cast(Any, open3d.geometry.TriangleMesh)
    mesh = {
        "crate": lambda: meshes.create_box(1, 1, 0.7),
        "drum": lambda: meshes.create_cylinder(0.33, 1, 12, 1),
        "float": lambda: meshes.create_sphere(0.42, 7),
        "tyre": lambda: meshes.create_torus(0.5, 0.18, 14, 7),
        "rock": lambda: meshes.create_icosahedron(0.36),
    }[kind]()
    vertices = np.array(mesh.vertices)
    return vertices - vertices.mean(0), np.array(mesh.triangles)

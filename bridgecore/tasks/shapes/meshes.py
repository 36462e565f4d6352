"""Reads `.obj` and `.off` meshes. ModelNet has some whose header is glued to its counts."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bridgecore.errors import BridgecoreError

SUFFIXES = frozenset({".obj", ".off"})
MOST_BYTES = 2**30

Polygons = tuple[list[list[bytes]], list[list[int]]]


class Mesh(NamedTuple):
    vertices: np.ndarray
    #: (T, 3) rows of `vertices`.
    triangles: np.ndarray


def read_mesh(path: Path) -> Mesh:
    """Scaled and centred to fill the unit cube. Materials, lines and loose vertices are ignored."""
    if path.stat().st_size > MOST_BYTES:
        raise BridgecoreError(f"larger than the limit of {MOST_BYTES:,} bytes")
    text = re.sub(rb"#[^\r\n]*|\\\r?\n", b" ", path.read_bytes().removeprefix(b"\xef\xbb\xbf"))
    rows = [row for line in text.splitlines() if (row := line.split())]
    try:
        points, faces = (_off if path.suffix.lower() == ".off" else _obj)(rows)
        fans = [(face[0], *face[at : at + 2]) for face in faces for at in range(1, len(face) - 1)]
        vertices, triangles = np.array(points, np.float64), np.array(fans, np.int64)
    except (ValueError, OverflowError) as error:
        raise BridgecoreError(f"not a readable mesh ({error})") from error
    if not len(triangles):
        raise BridgecoreError("has no faces")
    if vertices.shape[1:] != (3,) or triangles.min() < 0 or triangles.max() >= len(vertices):
        raise BridgecoreError("a face names a vertex that does not exist")
    used, triangles = np.unique(triangles, return_inverse=True)
    vertices = vertices[used]
    low, high = vertices.min(0), vertices.max(0)
    if not 0 < (extent := (high - low).max()) < np.inf:
        raise BridgecoreError("its vertices coincide, or hold NaN or infinity")
    return Mesh((vertices - (low + high) / 2) / extent, triangles.reshape(-1, 3))


def _obj(rows: list[list[bytes]]) -> Polygons:
    points: list[list[bytes]] = []
    faces = []
    for kind, *cells in rows:
        if kind == b"v":
            points.append(cells[:3])
        elif kind == b"f":  # counting from 1, or back from the latest vertex
            numbers = (int(cell.partition(b"/")[0]) for cell in cells)
            faces.append([n + len(points) if n < 0 else n - 1 for n in numbers])
    return points, faces


def _off(rows: list[list[bytes]]) -> Polygons:
    if not (header := re.fullmatch(rb"C?N?OFF(.*)", b" ".join(rows[0]) if rows else b"")):
        raise ValueError("it does not start with OFF")
    counts, *body = [header[1].split(), *rows[1:]] if header[1] else rows[1:]
    vertices, faces = map(int, counts[:2])
    if len(body) < vertices + faces:
        raise ValueError(f"cut short: {len(body):,} of {vertices + faces:,} lines")
    polygons = []
    for count, *cells in body[vertices : vertices + faces]:
        if len(cells) < int(count):
            raise ValueError("a face is cut short")
        polygons.append([int(cell) for cell in cells[: int(count)]])
    return [row[:3] for row in body[:vertices]], polygons

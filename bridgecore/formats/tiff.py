"""TIFF files: their stored values, every band of them, with their place and pixel size."""

import logging
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from bridgecore.errors import BridgecoreError
from bridgecore.formats.base import FileFormat
from bridgecore.formats.metadata import GEO_TAGS, Metadata, Sample, over_white, upright, with_alpha
from bridgecore.formats.pillow import SEVERAL_FRAMES, decoding, read_as_viewed
from bridgecore.missing import holdable, masked, with_gaps
from bridgecore.modalities.domains import Domain, check_sample_type

#: An unlabelled last axis this short is taken for bands.
MOST_BANDS = 32
_NODATA, _PROFILE = 42113, 34675
_UNITS = {2: "inch", 3: "cm", 4: "mm", 5: "um"}


class Tiff(FileFormat, name="tiff"):
    suffixes = (".tif", ".tiff")
    signatures = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
    marks_gaps = True

    def holds(self, domain: Domain) -> bool:
        return domain.modality.windowed and domain.dtype != "bool"

    def read(self, path: Path, bands: int = 0, indices: bool = False) -> Sample:
        with decoding():
            found = _read(path, bands, indices) if self.is_signed(path) else None
            return found if isinstance(found, Sample) else read_as_viewed(path, found, indices)

    def write(self, path: Path, sample: Sample) -> None:
        _write(path, sample)


def _read(path: Path, bands: int = 0, indices: bool = False) -> Sample | Metadata:
    """Only its metadata, if its values are a code that Pillow must turn into colours.

    GDAL and tifffile tag any fourth 8-bit band as alpha, infrared too. So it counts as alpha only
    if it is all opaque, or if one band fewer is wanted. `bands` says how many are, if known.
    """
    import tifffile

    with tifffile.TiffFile(path) as file:
        masks = [each for each in file.series if each.keyframe.is_mask]
        found = [e for e in file.series if not (e.keyframe.is_mask or e.keyframe.is_reduced)]
        if not found:
            raise ValueError("it holds no picture")
        series, page = found[0], found[0].keyframe
        kept = [
            (a, n) for a, n in zip(series.axes, series.shape, strict=True) if n > 1 or a in "YX"
        ]
        axes, shape = "".join(a for a, _ in kept), tuple(n for _, n in kept)
        bands_first = axes in ("SYX", "CYX")
        unlabelled = axes == "QYX" and shape[2] <= MOST_BANDS < shape[0] and shape[2] < shape[1]
        if len(found) > 1 or not (len(shape) <= 2 or bands_first or axes == "YXS" or unlabelled):
            raise BridgecoreError(SEVERAL_FRAMES)
        if any(each is None for each in series):
            raise ValueError("some of its planes are missing")
        metadata, colour = _metadata(file, page), tifffile.PHOTOMETRIC(page.photometric).name
        measured = metadata.dialect != "plain" or metadata.geo or series.dtype.itemsize > 1
        stored = colour in ("MINISBLACK", "RGB") or (indices and colour == "PALETTE")
        if series.dtype == bool or not (stored or measured):
            return metadata
        check_sample_type(series.dtype, (*shape[1:], shape[0]) if bands_first else shape)
        pages: list[Any] = list(series)
        if any(max(np.add(e.dataoffsets, e.databytecounts)) > file.filehandle.size for e in pages):
            raise ValueError("it is cut short")
        values = np.atleast_2d(series.asarray().reshape(shape))
        gaps = masks[0].keyframe.asarray() == 0 if masks else None
        orientation = int(page.tags.valueof("Orientation", 1))
        alpha = page.extrasamples[-1:] in ((1,), (2,)) and values.dtype.kind == "u"
    values = np.moveaxis(values, 0, 2) if bands_first else values
    values = upright(values.astype(values.dtype.newbyteorder("="), copy=False), orientation)
    if alpha and values.ndim == 3 and bands != values.shape[2]:
        shown, opacity = over_white(values)
        if bands or opacity is None:
            values, metadata = shown, replace(metadata, opacity=opacity)
    if metadata.nodata is not None:
        values = masked(values, holdable([metadata.nodata], values.dtype))
    if gaps is not None and (gaps := upright(gaps, orientation)).shape == values.shape[:2]:
        values = with_gaps(values, gaps if values.ndim == 2 else gaps[..., None])
    return Sample(values, metadata)


def _metadata(file: Any, page: Any) -> Metadata:
    tag = page.tags.valueof
    found = Metadata(profile=tag(_PROFILE), geo={c: tag(c) for c in GEO_TAGS if c in page.tags})
    if (nodata := tag(_NODATA)) is not None:
        found = replace(found, nodata=float(str(nodata).replace(",", ".")))
    ratios = [tag(name, (0, 0)) for name in ("XResolution", "YResolution")]
    unit = _UNITS.get(tag("ResolutionUnit", 2))
    if file.is_imagej:
        found, unit = replace(found, dialect="imagej"), file.imagej_metadata.get("unit", unit)
    if unit and all(min(ratio) > 0 for ratio in ratios):
        found = replace(found, pixel=tuple(d / n for n, d in ratios), unit=str(unit))
    if file.is_ome:
        found = replace(found, dialect="ome")
        with suppress(ElementTree.ParseError, KeyError, StopIteration):
            said = next(ElementTree.fromstring(file.ome_metadata).iterfind(".//{*}Pixels")).attrib
            pixel = tuple(float(said[f"PhysicalSize{axis}"]) for axis in "XY")
            found = replace(found, pixel=pixel, unit=said.get("PhysicalSizeXUnit", "µm"))
    return found


def _write(path: Path, picture: Sample) -> None:
    import tifffile

    (values, metadata), options = picture, dict[str, Any](ome=False)
    bands = values.shape[2] if values.ndim == 3 else 1
    values = values if bands > 1 else values.reshape(values.shape[:2])
    if alpha := metadata.opacity is not None and values.dtype.kind == "u" and bands in (1, 3):
        values, options["extrasamples"] = with_alpha(values, metadata.opacity), ["unassalpha"]
    tags = [(c, GEO_TAGS[c], len(v), v, True) for c, v in metadata.geo.items()]
    if metadata.nodata is not None:
        tags.append((_NODATA, "s", 0, f"{metadata.nodata:.17g}", True))
    if metadata.per_centimetre:
        options |= {"resolution": metadata.per_centimetre, "resolutionunit": "centimeter"}
    options |= {
        "photometric": "rgb" if bands == 3 else "minisblack",
        "iccprofile": metadata.profile,
    }
    # Microscopy's dialects keep channels in planes, unless they are 8-bit colour.
    planes = bands > 1 and (bands, values.dtype.name) != (3, "uint8")
    said: dict[str, Any] = {"axes": "CYX" if planes else "YXS"[: values.ndim]}
    known = metadata.pixel and not alpha and values.dtype.name not in ("int64", "uint64", "float16")
    if known and metadata.dialect == "ome":
        for axis, side in zip("XY", metadata.pixel, strict=True):
            said |= {f"PhysicalSize{axis}": side, f"PhysicalSize{axis}Unit": metadata.unit}
        options |= {"ome": True, "metadata": said}
    elif known and metadata.dialect == "imagej" and values.dtype.char in "BHhf":
        options |= {"resolution": [1 / side for side in metadata.pixel], "resolutionunit": None}
        unit = metadata.unit.encode("ascii", "backslashreplace").decode().replace("\\xb5", "u")
        options |= {"imagej": True, "metadata": said | {"unit": unit}}
    if planes and "metadata" in options:
        values, options["photometric"] = np.moveaxis(values, 2, 0), "minisblack"
    elif values.ndim == 3:
        options["planarconfig"] = "contig"
    tifffile.imwrite(path, values, extratags=tags, **options)


logging.getLogger("tifffile").setLevel(logging.CRITICAL)

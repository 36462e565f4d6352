"""PNG files, of 8 or 16 bits, with their transparency, colour profile and pixel size."""

import io
import struct
import zlib
from pathlib import Path

import numpy as np
from PIL import Image

from bridgecore.formats.metadata import Sample, with_alpha
from bridgecore.formats.pillow import Pillow
from bridgecore.modalities.domains import Domain

#: A PNG's signature and its first chunk, after which others may stand.
_PNG_HEADER = 33


class Png(Pillow, name="png"):
    suffixes = (".png",)

    def holds(self, domain: Domain) -> bool:
        plain = domain.modality.windowed and domain.channels in (1, 3)
        return plain and domain.dtype in ("uint8", "uint16")

    def write(self, path: Path, sample: Sample) -> None:
        values, metadata = sample
        values = values if metadata.opacity is None else with_alpha(values, metadata.opacity)
        values = values[..., 0] if values.shape[2:] == (1,) else values
        if values.ndim == 3 and values.dtype == np.uint16:
            from imagecodecs import png_encode

            data = bytes(png_encode(np.ascontiguousarray(values), level=1))
        else:
            Image.fromarray(values).save(buffer := io.BytesIO(), "PNG", compress_level=1)
            data = buffer.getvalue()
        # Written here, since the encoder of 16-bit colour takes none.
        chunks = [b"iCCPICC\0\0" + zlib.compress(metadata.profile)] if metadata.profile else []
        if (dots := [round(100 * n) for n in metadata.per_centimetre]) and max(dots) < 2**31:
            chunks.append(b"pHYs" + struct.pack(">IIB", *dots, 1))
        framed = (struct.pack(f">I{len(c)}sI", len(c) - 4, c, zlib.crc32(c)) for c in chunks)
        path.write_bytes(b"".join([data[:_PNG_HEADER], *framed, data[_PNG_HEADER:]]))

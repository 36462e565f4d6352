"""The contract of a file format."""

from pathlib import Path
from typing import ClassVar

from bridgecore.formats.metadata import Sample
from bridgecore.modalities.domains import Domain
from bridgecore.settings import Choice


class FileFormat(Choice, module="formats"):
    """Reads and writes one sample a file. What `read` finds beside it returns to `write`."""

    #: In lower case, the usual one first.
    suffixes: ClassVar[tuple[str, ...]]
    #: The first bytes by which its files are known without their suffix.
    signatures: ClassVar[tuple[bytes, ...]] = ()
    readable: ClassVar[bool] = True
    #: Whether a file leaves open where its channels are, and whether 0 and 1 mean occupancy.
    bare: ClassVar[bool] = False
    #: Whether the translation of one of its files is by default written in it too.
    kept: ClassVar[bool] = True
    #: Whether a file can say which value stands for a gap.
    marks_gaps: ClassVar[bool] = False

    def read(self, path: Path, bands: int = 0, indices: bool = False) -> Sample:
        """Values with their channels last. Raises `BridgecoreError`, without naming the file.

        `bands` is the count of channels that is expected, or 0. With `indices`, a palette's
        numbers stand for its colours.
        """
        raise NotImplementedError

    def holds(self, domain: Domain) -> bool:
        """Whether `write` can store such a sample without loss."""
        return False

    def write(self, path: Path, sample: Sample) -> None:
        raise NotImplementedError

    def is_signed(self, path: Path) -> bool:
        with path.open("rb") as file:
            return file.read(8).startswith(self.signatures)

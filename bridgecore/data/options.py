"""The options of `bridgecore prepare`, and the usual layouts of downloads that they may name."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from bridgecore.data.domains import Half
from bridgecore.data.fan import Fan
from bridgecore.data.pictures import Size
from bridgecore.data.timestamps import TOLERANCE
from bridgecore.errors import BridgecoreError
from bridgecore.settings import Positive, Seed

Side = Literal["source", "target"]
SIDE_BY_SIDE = "side-by-side"


@dataclass(frozen=True)
class Preparation:
    source: Path
    #: None where the source's folder holds both sides.
    target: Path | None
    pairs: str
    guide: Path | None = None
    test_source: Path | None = None
    test_target: Path | None = None
    test_guide: Path | None = None
    test_pairs: str | None = None
    size: Size | None = None
    source_size: Size | None = None
    group: str | None = None
    skip_bad: bool = False
    seed: Seed = 0
    origin: str = ""
    #: The side whose samples are folders of views, and the side that holds depth maps.
    views: Side | None = None
    depth: Side | None = None
    #: Patterns that pick a side's files out of a folder that holds others too.
    source_files: str = ""
    target_files: str = ""
    #: Where the source lies in a side-by-side file.
    source_half: Half = "left"
    #: Seconds by which the two frames of a `time` pair may differ.
    tolerance: Positive = TOLERANCE
    #: The side that holds sonar frames, and their geometry. Both are found if the frames show it.
    sonar: Side | None = None
    fan: Fan | None = None

    def arranged(self) -> "Preparation":
        """With every path spelt out. A download's own test folders stay its test set."""
        if self.fan and not self.sonar:
            raise BridgecoreError("--fan needs --sonar, to say which side it describes")
        found = self._with_target()
        folders = [path for path in (found.source, found.target, found.guide) if path]
        if not found.test_source and not found.pairs.lower().endswith(".csv"):
            trains = [child(folder, "train") for folder in folders]
            tests = [child(folder, "test") or child(folder, "val") for folder in folders]
            if all(trains) and all(tests):
                names = ("source", "target", "guide")
                paths = dict(zip(names, trains, strict=False))
                paths |= dict(zip((f"test_{name}" for name in names), tests, strict=False))
                found = replace(found, **paths)  # type: ignore[arg-type]
        if (found.test_source is None) != (found.test_target is None):
            raise BridgecoreError("--test-source and --test-target go together")
        if bool(found.test_guide) != bool(found.guide and found.test_source):
            raise BridgecoreError(
                "--test-guide goes with --guide and --test-source, and they need it"
            )
        return found

    def _with_target(self) -> "Preparation":
        if self.pairs == SIDE_BY_SIDE and self.target not in (None, self.source):
            raise BridgecoreError(f"--pairs {SIDE_BY_SIDE} reads both halves from --source alone")
        if self.target and self.pairs != SIDE_BY_SIDE:
            return self
        first, second, *tests = (
            child(self.source, n) for n in ("traina", "trainb", "testa", "testb")
        )
        if first and second:  # CycleGAN's
            found = replace(self, source=first, target=second)
            if all(tests) and not self.test_source:
                return replace(found, test_source=tests[0], test_target=tests[1])
            return found
        if self.pairs == SIDE_BY_SIDE or self.source_files or self.target_files or self.source_size:
            return replace(
                self, target=self.source, test_target=self.test_target or self.test_source
            )
        raise BridgecoreError(f"{self.source}: holds no trainA and trainB, so --target is needed")


def child(root: Path, name: str) -> Path | None:
    """A subfolder, in any letter case."""
    return next((path for path in sorted(root.glob("*/")) if path.name.lower() == name), None)

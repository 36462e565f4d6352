"""The options of `bridgecore prepare`, and the usual layouts of downloads that they may name."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from bridgecore.data.pairing import KINDS
from bridgecore.data.preprocessing import Channels
from bridgecore.data.sensing import SensorOption, Side, gather_sensor
from bridgecore.data.splits import Split
from bridgecore.data.table_options import TableOptions
from bridgecore.data.timestamps import TOLERANCE
from bridgecore.errors import BridgecoreError
from bridgecore.modalities.base import Modality
from bridgecore.modalities.domains import Half
from bridgecore.modalities.views import Views
from bridgecore.settings import Positive, Seed, Size

SIDE_BY_SIDE = "side-by-side"
#: What downloads call their folders, and the start of each set's options.
FOLDERS = {
    Split.TRAIN: ("train", "training"),
    Split.VALIDATION: ("val", "valid", "validation"),
    Split.TEST: ("test", "testing"),
}
PREFIXES = {Split.TRAIN: "", Split.VALIDATION: "val_", Split.TEST: "test_"}
_PATHS = ("source", "target", "guide")


class Part(NamedTuple):
    """The training set, or a held-out one."""

    split: Split
    paths: dict[str, Path]
    #: None where nothing says how its samples match.
    pairs: str | None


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
    #: For the validation set too.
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
    #: Without it, a sensor is found if the frames show one.
    sensor: SensorOption | None = None
    val_source: Path | None = None
    val_target: Path | None = None
    val_guide: Path | None = None
    #: A value that stands for a missing one, such as a void class.
    source_nodata: float | None = None
    target_nodata: float | None = None
    #: Where arrays have their channels, if their shape leaves that open.
    channels: Channels | None = None
    #: The sides that hold classes, which resizing must not blend. By default their values say.
    classes: Literal["source", "target", "both", "none"] | None = None
    #: Whether the two pictures of a pair may frame different areas.
    unregistered: bool = False
    #: Whether a group file may name other samples, and leave some out.
    partial_groups: bool = False
    #: Each side's modality, where the samples' shape would be taken for another.
    source_modality: str = ""
    target_modality: str = ""
    #: For tables: each side's columns and those that hold categories, as names or patterns between
    #: commas; the column of ids; and each side's sheet of a workbook.
    source_columns: str = ""
    target_columns: str = ""
    categories: str = ""
    id: str = ""
    source_sheet: str = ""
    target_sheet: str = ""

    gathered = staticmethod(gather_sensor)

    def kind_of(self, side: str) -> str:
        """The modality that was named for a side. A guide has its source's."""
        named = self.target_modality if side == "target" else self.source_modality
        return Views.name if self.views == side else named and Modality.named(named).name

    def table_of(self, side: str) -> TableOptions:
        """A guide's table is read whole."""
        if side == "guide":
            return TableOptions(categories=self.categories, id=self.id)
        own, other = (self.source_columns, self.target_columns)[:: 1 if side == "source" else -1]
        shared = (self.source, self.source_sheet) == (self.target, self.target_sheet)
        sheet = self.source_sheet if side == "source" else self.target_sheet
        return TableOptions(own, other * shared, self.categories, self.id, sheet)

    @property
    def parts(self) -> list[Part]:
        found = []
        for split, prefix in PREFIXES.items():
            if paths := {side: path for side in _PATHS if (path := getattr(self, prefix + side))}:
                # A file lists the training pairs alone.
                usual = self.pairs if not prefix or self.pairs in KINDS else None
                found.append(Part(split, paths, (prefix and self.test_pairs) or usual))
        return found

    def arranged(self) -> "Preparation":
        """With every path spelt out. A download's own held-out folders stay so."""
        found = self._with_target()
        if not found.test_source and found.pairs in KINDS:
            roots = {side: path for side in _PATHS if (path := getattr(found, side))}
            found = found._with_sets({side: (root, "") for side, root in roots.items()})
        for split, paths, _ in found.parts[1:]:
            option = f"--{PREFIXES[split][:-1]}"
            if not {"source", "target"} <= paths.keys():
                raise BridgecoreError(f"{option}-source and {option}-target go together")
            if ("guide" in paths) != bool(found.guide):
                raise BridgecoreError(
                    f"{option}-guide goes with --guide and {option}-source, and they need it"
                )
        return found

    def left_out(self) -> list[Path]:
        """The folders that lie beside those that `arranged` took."""
        taken = {path for part in self.arranged().parts for path in part.paths.values()}
        roots = {path for path in (self.source, self.target, self.guide) if path} - taken
        folders = (path for root in roots for path in root.glob("[!._]*/") if path.is_dir())
        return sorted(set(folders) - taken)

    def _with_sets(self, places: dict[str, tuple[Path, str]]) -> "Preparation":
        """Per side, `places` gives a parent, and the ending of its folders' names."""
        sets = {}
        for split, names in FOLDERS.items():
            paths = {s: child(root, *(n + end for n in names)) for s, (root, end) in places.items()}
            if all(paths.values()):
                sets[split] = paths
        if Split.TEST not in sets and not self.test_source and Split.VALIDATION in sets:
            sets[Split.TEST] = sets.pop(Split.VALIDATION)
        if Split.TRAIN not in sets or not (len(sets) > 1 or places["source"][1]):
            return self
        changes: dict[str, Any] = {}
        for split, paths in sets.items():
            if split is Split.TRAIN or not getattr(self, f"{PREFIXES[split]}source"):
                changes |= {PREFIXES[split] + side: path for side, path in paths.items()}
        return replace(self, **changes)

    def _with_target(self) -> "Preparation":
        if self.pairs == SIDE_BY_SIDE and self.target not in (None, self.source):
            raise BridgecoreError(f"--pairs {SIDE_BY_SIDE} reads both halves from --source alone")
        if self.target and self.pairs != SIDE_BY_SIDE:
            return self
        found = self._with_sets({"source": (self.source, "a"), "target": (self.source, "b")})
        if found is not self:  # CycleGAN's
            return found
        picks = (self.source_files, self.target_files, self.source_columns, self.target_columns)
        if self.pairs == SIDE_BY_SIDE or any(picks) or self.source_size or self.target_sheet:
            return replace(
                self,
                target=self.source,
                val_target=self.val_target or self.val_source,
                test_target=self.test_target or self.test_source,
            )
        if self.source.is_file():
            raise BridgecoreError(f"{self.source}: needs --target, or for a table --target-columns")
        raise BridgecoreError(f"{self.source}: holds no trainA and trainB, so --target is needed")


def child(root: Path, *names: str) -> Path | None:
    """A subfolder, in any letter case."""
    folders = (path for path in sorted(root.glob("*/")) if path.is_dir())
    return next((path for path in folders if path.name.lower() in names), None)

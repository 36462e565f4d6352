"""The codecs of a task's sides, built so that a bridge can join their latents."""

from dataclasses import dataclass, field
from fractions import Fraction

from bridgecore.codecs.base import Codec, CodecDesign, Identity, Side, Size, Space
from bridgecore.codecs.pretrained import Pretrained
from bridgecore.errors import BridgecoreError
from bridgecore.modalities.domains import SIDES, Task


@dataclass(frozen=True)
class Codecs:
    """A guide gets a codec like the source's."""

    source: CodecDesign = field(default_factory=Identity)
    target: CodecDesign = field(default_factory=Identity)

    def of(self, side: str) -> CodecDesign:
        return self.target if side == "target" else self.source

    @property
    def plain(self) -> bool:
        """Whether bridges run on the data itself."""
        return self == Codecs()

    @property
    def learnt(self) -> bool:
        return self.source.learnt or self.target.learnt

    @property
    def frozen(self) -> bool:
        return isinstance(self.target, Pretrained)

    def pinned(self) -> "Codecs":
        return Codecs(self.source.pinned(), self.target.pinned())

    def create(self, task: Task, windows: dict[str, Size]) -> dict[str, Codec]:
        sides = self._sides(task, windows)
        codecs = {name: self.of(name).create(side) for name, side in sides.items()}
        source, target = (codecs[side] for side in SIDES)
        alike = self.source == self.target and source.domain.channels == target.domain.channels
        if task.modality.windowed and alike:
            # Twins learn similar latents. Without pairs, nothing else would relate the two spaces.
            source.load_state_dict(dict(target.named_parameters()), strict=False)
        return codecs

    def spaces(self, task: Task, windows: dict[str, Size]) -> dict[str, Space]:
        """Refuses codecs that do not fit the task, or each other."""
        sides = self._sides(task, windows)
        spaces = {name: self.of(name).space(side) for name, side in sides.items()}
        source, target = (spaces[side].size for side in SIDES)
        pictures = task.modality.windowed
        one_plain = isinstance(self.source, Identity) != isinstance(self.target, Identity)
        if isinstance(self.source, Pretrained) != self.frozen or (pictures and one_plain):
            raise BridgecoreError(
                f"codecs '{self.source.name}' and '{self.target.name}' do not go together;"
                " --set codec=NAME sets both"
            )
        if source != target and not (pictures and self.plain):
            raise BridgecoreError(
                f"codecs '{self.source.name}' and '{self.target.name}' give latents of sizes"
                f" {source} and {target}, but a bridge needs them equal"
            )
        return spaces

    def _sides(self, task: Task, windows: dict[str, Size]) -> dict[str, Side]:
        sides, finer = {}, tuple(map(max, task.source_unit, task.target_unit))
        for name, domain in task.domains.items():
            design = self.of(name)
            misfit = isinstance(design, Pretrained) if task.mixed else design.follows
            if misfit or not design.accepts(domain.modality):
                raise BridgecoreError(f"codec '{design.name}' does not take this {name}: {domain}")
            zoom = tuple(map(Fraction, finer, task.unit(name)))
            sides[name] = Side(domain, windows[name], zoom or (Fraction(1),) * len(domain.size))
        for name, other in (SIDES, SIDES[::-1]):
            if self.of(name).follows and not self.of(other).follows:
                sides[name] = sides[name]._replace(partner=self.of(other).space(sides[other]))
        return sides

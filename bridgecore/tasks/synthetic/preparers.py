"""The `synthetic` preparer."""

from dataclasses import dataclass
from pathlib import Path

from bridgecore.data.preparers import Paths, Preparer
from bridgecore.data.store import Store, write_store
from bridgecore.tasks.synthetic.data import Synthetic


@dataclass(frozen=True)
class SyntheticTask(Synthetic, Preparer, name="synthetic"):
    def write(self, paths: Paths, out: Path) -> Store:
        store = self.generate()
        write_store(out, store)
        return store

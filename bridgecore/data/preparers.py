"""A preparer turns a pipeline task's data paths into a store."""

from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path

from bridgecore.data.groups import is_rule
from bridgecore.data.options import Preparation
from bridgecore.data.pairing import KINDS
from bridgecore.data.prepare import prepare
from bridgecore.data.store import Store
from bridgecore.errors import BridgecoreError
from bridgecore.settings import Choice


@dataclass(frozen=True)
class Paths:
    train: Path
    #: The same path as `train` holds the test set out of it.
    test: Path

    @property
    def separate_test(self) -> Path | None:
        return None if self.test == self.train else self.test

    def around(self, options: Preparation) -> Preparation:
        """Options whose paths are relative to `train` and `test`, with those put in front."""
        train, test, target, guide = self.train, self.separate_test, options.target, options.guide
        pairs, group = options.pairs, options.group

        def within(path: Path | None) -> Path | None:
            return path and train / path

        return replace(
            options,
            source=train / options.source,
            target=within(target),
            guide=within(guide),
            pairs=pairs if pairs in KINDS else str(train / pairs),
            group=group and (group if is_rule(group) else str(train / group)),
            test_source=test / options.source if test else within(options.test_source),
            test_target=target and test / target if test else within(options.test_target),
            test_guide=guide and test / guide if test else within(options.test_guide),
            val_source=within(options.val_source),
            val_target=within(options.val_target),
            val_guide=within(options.val_guide),
        )


class Preparer(Choice, module="preparers"):
    """A subclass is a frozen dataclass of the keys under a task's `prepare`."""

    def write(self, paths: Paths, out: Path) -> Store:
        """Write a store to `out`, from the task's data paths, and return it."""
        raise NotImplementedError


def prepared(options: Preparation, out: Path) -> Store:
    store, notes = prepare(options, out)
    for note in notes:
        print(note)
    return store


def require_open3d() -> None:
    try:
        import_module("open3d")
    except ImportError as error:
        raise BridgecoreError(
            f"ray casting needs Open3D ({error}); on Debian, install libusb-1.0-0 libgl1 libegl1"
            " libx11-6 libudev1 libidn2-0"
        ) from error

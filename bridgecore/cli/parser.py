"""Every command's options."""

import argparse
from pathlib import Path
from typing import NoReturn

from bridgecore import __version__


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message} (see {self.prog} --help)\n")


def create_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="bridgecore",
        description="Learn a translation between two kinds of data from all, a few or no pairs.",
    )
    parser.add_argument("--version", action="version", version=f"bridgecore {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    everyday = (_demo, _prepare, _train, _translate, _evaluate, _score)
    for declare in (*everyday, _sweep, _report, _init, _export, _rollback, _bench, _reproduce):
        name, summary = declare.__name__.lstrip("_"), declare.__doc__
        declare(commands.add_parser(name, help=summary, description=summary, allow_abbrev=False))
    return parser


def _path(text: str) -> Path:
    return Path(text).expanduser()


def _list(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def _names(text: str) -> list[str]:
    return _list(text.lower().replace("1-nna", "nna"))


def _assignment(text: str) -> tuple[str, str | list[str]]:
    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected KEY=VALUE, not '{text}'")
    return key.strip(), _list(value.strip("[] ")) if "," in value else value.strip()


def _demo(parser: argparse.ArgumentParser) -> None:
    """sweep a synthetic task, register its models and write a report"""
    parser.add_argument("--out", type=_path, required=True, metavar="DIR")


def _prepare(parser: argparse.ArgumentParser) -> None:
    """read folders or .npy arrays into a store"""
    parser.add_argument("--out", type=_path, required=True, metavar="data.h5")
    _reading(parser)


def _init(parser: argparse.ArgumentParser) -> None:
    """write a DVC project that prepares, trains and reports on your data"""
    parser.add_argument("folder", type=_path, nargs="?", default=Path(), metavar="DIR")
    parser.add_argument("--time", default="10m", metavar="10m", help="for the training")
    _reading(parser)


def _reading(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--source", type=_path, required=True, metavar="PATH", help="a folder, a table or a .npy")
    add("--target", type=_path, metavar="PATH", help="unless --source holds both sides")
    add("--guide", type=_path, metavar="PATH", help="a second input, one per source")
    add(
        "--pairs",
        required=True,
        metavar="name|rows|time|side-by-side|none|FILE.csv",
        help="how samples match",
    )
    add("--test-source", type=_path, metavar="PATH", help="without it, a tenth is held out")
    add("--test-target", type=_path, metavar="PATH")
    add("--test-guide", type=_path, metavar="PATH")
    for side in ("source", "target", "guide"):
        add(f"--val-{side}", type=_path, metavar="PATH")
    add("--test-pairs", metavar="KIND", help="for held-out sets (default: --pairs, unless a file)")
    add("--size", type=int, metavar="N", help="crop pictures to their centre square, N×N")
    add("--source-size", type=int, metavar="N", help="another size for the source")
    sides = ("source", "target")
    add("--views", choices=sides, help="this side has a subfolder of pictures per sample")
    add("--depth", choices=sides, help="this side holds depth, with 0 or 65535 for no reading")
    for side in sides:
        add(f"--{side}-nodata", type=float, metavar="V", help="a value that means a missing one")
    _channels(parser)
    add("--classes", choices=(*sides, "both", "none"), help="these sides are resized unblended")
    add("--unregistered", action="store_true", help="a pair's pictures need not line up")
    add("--source-files", default="", metavar="PATTERN", help="such as '*.depth.png'")
    add("--target-files", default="", metavar="PATTERN")
    for side in sides:
        add(
            f"--{side}-columns",
            default="",
            metavar="PATTERNS",
            help="of a table, such as 'rna_*,age'",
        )
        add(f"--{side}-sheet", default="", metavar="NAME", help="of a workbook")
    add("--id", default="", metavar="COLUMN", help="that names a table's rows (default: found)")
    add("--categories", default="", metavar="PATTERNS", help="columns whose numbers are categories")
    add("--source-half", choices=("left", "right"), default="left", help="of side-by-side files")
    add("--tolerance", type=float, default=0.1, metavar="SECONDS", help="for --pairs time")
    for side in sides:
        add(
            f"--{side}-modality",
            default="",
            metavar="NAME",
            help=f"a plugin's modality of the {side}",
        )
    add("--sonar", choices=sides, help="this side holds sonar frames; --size keeps them whole")
    add("--fan", metavar="polar|X,Y,APERTURE,NEAR,FAR", help="their geometry (default: fitted)")
    add("--group", metavar="folder|sequence|N|FILE", help="keep each group in one split")
    add("--partial-groups", action="store_true", help="names may be left over by a group file")
    add("--skip-bad", action="store_true", help="leave out unreadable samples")
    add("--seed", type=int, default=0, metavar="S", help="of the splits and the revealed pairs")


def _channels(parser: argparse.ArgumentParser) -> None:
    text = "where arrays have their channels, if that is unclear"
    parser.add_argument("--channels", choices=("first", "last"), help=text)


def _overwrite(parser: argparse.ArgumentParser) -> None:
    text = "also replace files that are not earlier outputs"
    parser.add_argument("--overwrite", action="store_true", help=text)


def _training(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=_path, metavar="data.h5")
    budget = parser.add_mutually_exclusive_group()
    budget.add_argument(
        "--steps", type=int, metavar="N", help="the most updates to train for (default 4000)"
    )
    budget.add_argument("--time", metavar="10m", help="time for the whole training")
    add = parser.add_argument
    add("--seed", type=int, default=0, metavar="S")
    add(
        "--protocol",
        choices=("disjoint", "hidden"),
        default="disjoint",
        help="for unrevealed pairs",
    )
    add(
        "--set",
        type=_assignment,
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="override the recipe",
    )


def _train(parser: argparse.ArgumentParser) -> None:
    """train a model in both directions; the same command resumes it"""
    add = parser.add_argument
    add("--out", type=_path, required=True, metavar="RUN")
    add(
        "--method",
        default="auto",
        metavar="M",
        help="auto (default), paired, regression, or a paper's",
    )
    add("--rho", type=float, default=1.0, metavar="R", help="the share of pairs to use (default 1)")
    _training(parser)


def _sampling(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a run folder, or models:/NAME@ALIAS")
    add("--reverse", action="store_true", help="from target to source")
    add("--seed", type=int, default=0, metavar="S")


def _half(parser: argparse.ArgumentParser) -> None:
    text = "the half to take of side-by-side pictures"
    parser.add_argument("--half", choices=("left", "right", "none"), help=text)


def _table(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--id", default="", metavar="COLUMN", help="that names a table's rows")
    parser.add_argument("--sheet", default="", metavar="NAME", help="of a workbook")


def _translate(parser: argparse.ArgumentParser) -> None:
    """translate a folder, a table, a .npy or one picture"""
    _sampling(parser)
    add = parser.add_argument
    add("input", type=_path, metavar="INPUT")
    add("--out", type=_path, required=True, metavar="OUTPUT")
    add("--guide", type=_path, metavar="PATH")
    add("--steps", type=int, metavar="N", help="1 gives the mean, as vectors do; more draw one")
    add("--samples", type=int, metavar="N", help="draws per input, with their mean and spread")
    _half(parser)
    add("--size", metavar="N|none", help="first crop and resize inputs (default: as trained)")
    _channels(parser)
    _table(parser)
    add("--fill", action="store_true", help="predict where a picture has gaps, too")
    add("--allow-unlike", action="store_true", help="accept inputs that seem to have other units")
    _overwrite(parser)
    add("--format", choices=("npy", "binvox", "obj"), help="of voxel grids (default npy)")


def _extra_metrics(parser: argparse.ArgumentParser) -> None:
    text = "further metrics, which may fetch weights: lpips, fid, is, fd_tv, is_tv"
    parser.add_argument("--metrics", type=_names, default=[], metavar="lpips,fid", help=text)


def _evaluate(parser: argparse.ArgumentParser) -> None:
    """measure a model on a store's test split, beside the controls"""
    _sampling(parser)
    add = parser.add_argument
    add("data", type=_path, metavar="data.h5")
    add("--steps", type=_list, default=[], metavar="1,4,40", help="step counts to measure")
    add("--fuse", action="store_true", help="fuse the outputs with the guide, and score the fusion")
    _extra_metrics(parser)
    add("--json", action="store_true")


def _score(parser: argparse.ArgumentParser) -> None:
    """compare any outputs with their truths"""
    add = parser.add_argument
    add("outputs", type=_path, metavar="OUTPUTS")
    add("truth", type=_path, metavar="TRUTH")
    add(
        "--metrics",
        type=_names,
        default=[],
        metavar="psnr,ssim",
        help="also l1, mse, swd, mmd2, histogram, lpips, fid, is, fd_tv, is_tv;"
        " for vectors r2, foscttm, top1;"
        " for voxels iou, chamfer, nna; with --guide cc, psnr, scd, vif, qabf, mi,"
        " en, sd, ag, ei, sf, fid, fd_tv",
    )
    add("--size", type=int, metavar="N", help="first crop and resize truths, as prepare does")
    _table(parser)
    add("--modality", default="", metavar="NAME", help="a plugin's modality of the samples")
    add("--guide", type=_path, metavar="PATH", help="score fusions of the truths and these")
    add("--peak", type=float, metavar="P", help="the pictures' full scale")
    add("--nodata", type=float, metavar="V", help="a value that means a missing one")
    _channels(parser)
    add("--json", action="store_true")


def _sweep(parser: argparse.ArgumentParser) -> None:
    """train many models on Ray Tune, track them in MLflow and register the best"""
    add = parser.add_argument
    add("--out", type=_path, required=True, metavar="DIR")
    add("--rho", type=_list, default="1", metavar="0,0.1,1")
    add("--method", type=_list, default="auto", metavar="auto,paired")
    add("--seeds", type=int, default=1, metavar="N", help="how many, counting from --seed")
    add(
        "--grid",
        type=_assignment,
        action="append",
        default=[],
        metavar="KEY=A,B",
        help="values to try",
    )
    add(
        "--cluster",
        metavar="ADDRESS",
        help="an existing Ray cluster (default: RAY_ADDRESS, or local)",
    )
    add("--gpus", type=float, metavar="G", help="for each trial, such as 0.25 (default: 1, if any)")
    add("--name", help="of the experiment and the registered model (default: DIR's name)")
    _training(parser)


def _report(parser: argparse.ArgumentParser) -> None:
    """evaluate a run or a sweep, and write DIR/report.html"""
    parser.add_argument("folder", type=_path, metavar="DIR")
    parser.add_argument("--data", type=_path, metavar="data.h5", help="the store, if it has moved")
    parser.add_argument("--out", type=_path, metavar="DIR", help="write there instead")
    _extra_metrics(parser)


def _export(parser: argparse.ArgumentParser) -> None:
    """write a model as ONNX, and check it against PyTorch"""
    add = parser.add_argument
    add("model", metavar="MODEL", help="a run folder, or models:/NAME@ALIAS")
    add("--out", type=_path, required=True, metavar="model.onnx")
    add("--reverse", action="store_true", help="from target to source")
    add("--steps", type=int, metavar="N", help="default: the mean; more add a noise input")
    add("--size", metavar="WxH", help="of input pictures (default: the training window)")
    _half(parser)
    _overwrite(parser)


def _rollback(parser: argparse.ArgumentParser) -> None:
    """make a registered model's previous champion the champion again"""
    parser.add_argument("name", metavar="NAME")
    parser.add_argument("--to", type=int, metavar="VERSION", help="this version instead")


def _bench(parser: argparse.ArgumentParser) -> None:
    """time every task and interface, or compare quality with simple rivals"""
    add = parser.add_argument
    add("--only", type=_list, default=[], metavar="translation,metrics", help="these parts alone")
    add("--tasks", type=_list, default=[], metavar="images,shapes", help="these tasks alone")
    add("--time", metavar="30s", help="to train each task's model")
    add("--runs", type=_list, default=[], metavar="RUN,RUN", help="translate with these instead")
    add("--steps", type=int, metavar="N", help="for those runs (default: their own)")
    _extra_metrics(parser)
    add("--quality", type=_path, metavar="DIR", help="instead, compare methods on its sets")
    add("--pairs", type=_list, default=[], metavar="25,all", help="for --quality")
    add("--seeds", type=int, metavar="N", help="for --quality (default 5; 3 for pictures)")
    add("--out", type=_path, metavar="bench.json", help="keep the figures")
    _overwrite(parser)


def _reproduce(parser: argparse.ArgumentParser) -> None:
    """run the SDB paper's synthetic experiments, and set them beside its figures"""
    parser.add_argument("--out", type=_path, required=True, metavar="DIR")
    parser.add_argument("--seeds", type=int, default=3, metavar="N")
    parser.add_argument("--steps", type=int, default=300, metavar="N", help="updates a run")

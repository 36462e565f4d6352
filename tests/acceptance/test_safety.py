"""Hundreds of damaged files and killed commands, and the memory of a large table."""

import os
import random
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import bridgecore
from bridgecore import files
from bridgecore.cli.main import main
from bridgecore_bench.timing import command

COMMANDS = (
    "prepare --source a --target b --pairs name --out data.h5",
    "train data.h5 --out second --steps 6 --set network.width=8",
    "translate run a --out out",
    "translate run x.npy --out y.npy --samples 2",
    "report run",
)


def contents():
    paths = (path for path in Path().rglob("*") if path.is_file() and path.name != ".lock")
    return {path: path.read_bytes() for path in paths}


def test_damaged_files(project, damage):
    damage(400)


@pytest.mark.parametrize("words", [each.split() for each in COMMANDS], ids=COMMANDS)
def test_killed_commands(project, array, blocks, cli, words):
    """A kill leaves each file as it was or as it should be, and the same command then finishes."""
    array("x", blocks(8))
    rng, before = random.Random(0), contents()
    for _ in range(2):  # the second is timed without imports, as the children run
        shutil.rmtree("second", ignore_errors=True)
        start = time.monotonic()
        cli(*words)
        seconds, right = time.monotonic() - start, contents()
    # Those of a run or a report hold times, so they are judged by what they give.
    timed = {
        path
        for path in right
        if path.parts[0] == "second" or path.match("*report.html") or "evaluation" in path.parts
    }
    wanted = bridgecore.load("second").translate(blocks(2)) if words[0] == "train" else None
    for _ in range(20 if words[0] == "report" else 60):
        for path in right.keys() - before.keys():
            path.unlink(missing_ok=True)
        if not (child := os.fork()):
            try:
                main(words)
            finally:
                os._exit(0)
        time.sleep(rng.uniform(0, 1.3 * seconds))
        os.kill(child, rng.choice([signal.SIGKILL, signal.SIGTERM, signal.SIGINT]))
        os.waitpid(child, 0)
        found = {p: data for p, data in contents().items() if ".partial-" not in str(p)}
        assert before.keys() <= found.keys() <= right.keys()
        assert all(data == right[path] for path, data in found.items() if path not in timed)
        if not (child := os.fork()):  # a process looks for leftovers only once
            files._clear_once.cache_clear()
            try:
                main(words)
                os._exit(0)
            finally:
                os._exit(1)
        assert not os.waitpid(child, 0)[1]
        found = {path: data for path, data in contents().items() if path.name != "lock"}
        assert found.keys() ^ right.keys() <= {Path("second/preview.png")}  # it is drawn last
        assert all(data == right[path] for path, data in found.items() if path not in timed)
        if wanted is not None:
            np.testing.assert_array_equal(bridgecore.load("second").translate(blocks(2)), wanted)


def test_half_a_million_rows_fit_in_a_gigabyte_and_four_times_their_size(array, tmp_path):
    rng = np.random.default_rng(0)
    source = rng.standard_normal((500_000, 8), np.float32)
    target = np.tanh(source @ rng.standard_normal((8, 8), np.float32))
    sides = ("--source", array("s", source), "--target", array("t", target + 0.1 * source[::-1]))
    for words in (
        ("prepare", *sides, "--pairs", "rows", "--out", "d.h5"),
        ("train", "d.h5", "--out", "run", "--rho", "0.1", "--steps", "300"),
        ("translate", "run", "s.npy", "--out", "y.npy"),
    ):
        print(words[0], timing := command(*words, folder=tmp_path))
        assert timing.peak_mib * 2**20 < 1e9 + 4 * 2 * source.nbytes


def test_four_sweeps_start_together(synthetic, python, tmp_path):
    data = synthetic(rows=300, test_rows=50)

    def sweep(name):
        options = ("--out", name, "--name", "toy", "--steps", 5, "--seed", ord(name))
        return python("-m", "bridgecore", "sweep", data, *options, cwd=tmp_path).stdout

    with ThreadPoolExecutor(4) as pool:
        said = "".join(pool.map(sweep, "abcd"))
    assert all(f"(version {number})" in said for number in range(1, 5))
    assert said.count("first champion") == 1

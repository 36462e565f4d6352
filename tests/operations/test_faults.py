import shlex
import signal
import subprocess
import time
from collections import Counter

import psutil

from bridgecore.training.runs import CHECKPOINT, read_progress

# `ray start --address` refuses to run in Ray's loopback mode. Its node does not.
NODE = """
import os, signal
from ray._private.node import Node
from ray._private.parameter import RayParams
address = os.environ["RAY_ADDRESS"]
options = RayParams(
    gcs_address=address, node_ip_address="127.0.0.1", num_cpus=1, object_store_memory=2**27
)
node = Node(options, head=False)
signal.pause()
"""


def saved(sweep):
    return {
        file.parent.name: read_progress(file.parent)
        for file in sweep.glob(f"trials/*/{CHECKPOINT}")
    }


def assert_tidy(project, name, sweep):
    runs = project.mlflow.search_runs([project.mlflow.get_experiment_by_name(name).experiment_id])
    assert Counter(run.info.run_name for run in runs) == Counter(["sweep", *saved(sweep)])
    assert {run.info.status for run in runs} == {"FINISHED"}
    for run in runs:
        if progress := saved(sweep).get(run.info.run_name):
            steps = [
                each.step for each in project.mlflow.get_metric_history(run.info.run_id, "loss")
            ]
            assert max(steps) == progress.step
            assert len(set(steps)) == len(steps) >= 0.9 * sum("loss" in e for e in progress.history)


def test_a_sweep_on_two_nodes_survives_a_worker_and_the_driver(project, synthetic, until, tmp_path):
    data, sweep = tmp_path / "data.h5", tmp_path / "sweep"
    data.write_bytes(synthetic().read_bytes())
    # The second node has an empty folder in place of the driver's.
    start = f"mount -t tmpfs none {shlex.quote(str(tmp_path))}"
    start += f" && exec python -c {shlex.quote(NODE)}"
    node = psutil.Popen(
        ["unshare", "--map-root-user", "--mount", "sh", "-c", start],
        env=project.env
        | {"HOME": str(project.root / ".stack/ray"), "XDG_CACHE_HOME": str(tmp_path)},
        stdout=subprocess.DEVNULL,
        cwd="/",
    )
    command = (
        "bridgecore",
        "sweep",
        data,
        "--out",
        sweep,
        "--seeds",
        3,
        "--time",
        "40s",
        "--set=patience=0",
        "--name",
        "faults",
    )
    driver, highest = project.start(*command), Counter()

    def watch():
        """A checkpoint on the driver's disk never goes back."""
        now = saved(sweep)
        for name, progress in now.items():
            assert progress.step >= highest[name]
            highest[name] = progress.step
        return now

    def remote_trial():
        return [p for p in node.children(recursive=True) if p.name().startswith("ray::Implicit")]

    try:
        until(
            lambda: min((p.seconds for p in watch().values()), default=0) > 10 and remote_trial(),
            120,
        )
        for process in [*node.children(recursive=True), node]:
            process.kill()
        finished = until(lambda: [name for name, p in watch().items() if p.share == 1])
        until(lambda: any(0.2 < p.share < 0.9 for p in watch().values()))
        driver.send_signal(signal.SIGKILL)
        before = {
            name: (sweep / "trials" / name / CHECKPOINT).stat().st_mtime_ns for name in finished
        }
        driver = project.start(*command)
        until(lambda: watch() and driver.poll() is not None)
        assert driver.returncode == 0, driver.stdout.read()
    finally:
        driver.kill()
        if node.poll() is None:
            node.terminate()
    assert [p.share for p in watch().values()] == [1] * 3
    assert before == {
        name: (sweep / "trials" / name / CHECKPOINT).stat().st_mtime_ns for name in finished
    }
    assert_tidy(project, "faults", sweep)


def test_training_goes_on_while_mlflow_is_down_for_a_minute(project, synthetic, until, tmp_path):
    sweep = tmp_path / "outage"
    options = ("--out", sweep, "--time", "50s", "--set=patience=0")
    driver = project.start("bridgecore", "sweep", synthetic(), *options)
    until(lambda: saved(sweep))
    project.run("infra", "down", "mlflow")
    try:
        time.sleep(60)
        until(lambda: all(progress.share == 1 for progress in saved(sweep).values()), 30)
        assert driver.poll() is None
    finally:
        project.run("infra", "up")
    assert "registered" in driver.communicate(timeout=400)[0]
    assert_tidy(project, "outage", sweep)
    assert "outage" in {each.name for each in project.mlflow.search_registered_models()}

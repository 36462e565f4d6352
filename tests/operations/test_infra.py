import ipaddress
import json
import shutil
import subprocess
from pathlib import Path

import httpx
import psutil
import pytest
import yaml

INFRA = Path(__file__).parents[2] / "infra"


def family(project):
    leaders = [
        psutil.Process(json.loads(f.read_text())[0]) for f in project.layout.folder.glob("*.pid")
    ]
    return [each for leader in leaders for each in (leader, *leader.children(recursive=True))]


def test_the_stack_listens_on_loopback_and_asks_for_its_passwords(project):
    ours = {process.pid for process in family(project)}
    listening = [
        c.laddr for c in psutil.net_connections("tcp") if c.pid in ours and c.status == "LISTEN"
    ]
    assert len(listening) >= 6
    for address in (ipaddress.ip_address(each.ip) for each in listening):
        assert (getattr(address, "ipv4_mapped", None) or address).is_loopback
    assert httpx.post(f"{project.layout.url('prefect')}/api/flows/filter").status_code == 401
    assert httpx.get(f"{project.layout.url('s3')}/dvc").status_code == 403
    assert not project.layout.folder.stat().st_mode & 0o077


def test_down_stops_its_own_processes_and_no_other(project):
    processes = family(project)
    with psutil.Popen(["sleep", "600"]) as bystander:
        project.run("infra", "down")
        # A stale record, whose id now belongs to another program.
        (project.layout.folder / "ray.pid").write_text(json.dumps([bystander.pid, 0]))
        project.run("infra", "down")
        assert bystander.poll() is None
        bystander.kill()
    assert all(not p.is_running() or p.status() == psutil.STATUS_ZOMBIE for p in processes)


def test_compose_needs_its_passwords_and_publishes_only_on_loopback():
    if not (program := shutil.which("docker-compose")):
        pytest.skip("docker-compose is absent")
    command = [
        program,
        "--env-file",
        "/dev/null",
        "-f",
        INFRA / "compose.yaml",
        "config",
        "--format",
        "json",
    ]
    names = ("S3_KEY", "S3_SECRET", "POSTGRES_PASSWORD", "PREFECT_PASSWORD", "RAY_AUTH_TOKEN")
    for missing in names:
        given = {name: "x" for name in names if name != missing}
        assert missing in subprocess.run(command, env=given, capture_output=True, text=True).stderr
    services = json.loads(subprocess.check_output(command, env=dict.fromkeys(names, "x")))[
        "services"
    ]
    assert {port["host_ip"] for each in services.values() for port in each.get("ports", ())} == {
        "127.0.0.1"
    }


def test_every_ray_container_on_kubernetes_takes_the_token_from_a_secret(tmp_path):
    if not (program := shutil.which("kubectl")):
        pytest.skip("kubectl is absent")
    shutil.copy(INFRA / "kuberay.yaml", tmp_path)
    (tmp_path / "kustomization.yaml").write_text("resources: [kuberay.yaml]\n")
    found = yaml.safe_load_all(subprocess.check_output([program, "kustomize", tmp_path]))
    spec = next(each["spec"] for each in found if each["kind"] == "RayCluster")
    assert spec["headGroupSpec"]["serviceType"] == "ClusterIP"
    for group in (spec["headGroupSpec"], *spec["workerGroupSpecs"]):
        (container,) = group["template"]["spec"]["containers"]
        assert [each["name"] for each in container["env"] if "valueFrom" in each] == [
            "RAY_AUTH_TOKEN"
        ]

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def run(*words, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    done = subprocess.run([str(word) for word in words], check=False, **pipes, **options)
    assert done.returncode == 0, done.stdout
    return done.stdout


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_a_wheel_and_a_git_url_install_a_command_that_runs_outside_the_checkout(tmp_path):
    source = tmp_path / "source"
    for folder in ("src", "conf"):
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / file, source)
    for words in ("init", "add .", "-c user.name=test -c user.email=test@localhost commit -m test"):
        run("git", *words.split(), cwd=source)
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", cwd=source)
    (wheel,) = (source / "dist").glob("*.whl")

    pip = (
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-index",
        "--no-build-isolation",
        "--no-compile",
    )
    installed = {}
    for name, requirement in {"wheel": wheel, "git": f"git+{source.as_uri()}"}.items():
        target = tmp_path / name
        run(*pip, "--target", target, requirement)
        assert not (target / "src").exists()
        files = (path for path in (target / "deepkac").rglob("*") if path.is_file())
        installed[name] = {path.relative_to(target): path.read_bytes() for path in files}
    assert installed["git"] == installed["wheel"]

    words = (
        "pde=hjb",
        "pde.dim=3",
        "effort=quick",
        "solver.steps=3",
        "tracking.enabled=false",
        "hydra.run.dir=run",
    )
    said = run(target / "bin" / "deepkac", *words, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(target)})
    assert said.splitlines()[-1].split() == ["folder", "run"], "a run ends with its summary"
    assert str(target / "deepkac" / "conf") in (tmp_path / "run" / ".hydra" / "hydra.yaml").read_text()
    assert json.loads((tmp_path / "run" / "result.json").read_text())["errors"]["value"] < 0.05

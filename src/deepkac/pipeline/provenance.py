"""Where deepkac's own files are, and which code a run was made with."""

import functools
import shutil
from pathlib import Path
lazy import platform
lazy import subprocess
lazy from importlib.metadata import version

PACKAGE = Path(__file__).resolve().parents[1]
CHECKOUT = None if (PACKAGE / "conf").is_dir() else PACKAGE.parents[1]
CONF = (CHECKOUT or PACKAGE) / "conf"

_PACKAGES = ("deepkac", "torch", "pytorch-lightning", "hydra-core", "mlflow", "numpy")


@functools.cache
def provenance(cwd: Path) -> dict[str, str]:
    """Tags for a run: package versions, and the commit of the working directory or else of the checkout."""
    tags = {f"version.{name}": version(name) for name in _PACKAGES}
    tags["version.python"] = platform.python_version()
    if CHECKOUT and (own := _commit(CHECKOUT)):
        tags["version.deepkac"] += f" at {own}"
    if commit := _commit(cwd) or (CHECKOUT and _commit(CHECKOUT)):
        tags["mlflow.source.git.commit"] = commit.removesuffix("-dirty")
        tags["mlflow.source.git.dirty"] = str(commit.endswith("-dirty")).lower()
        tags["git"] = commit[:10] + " with uncommitted changes" * commit.endswith(
            "-dirty"
        )  # those are hidden
    return tags


@functools.cache
def _commit(folder: Path) -> str:
    if not shutil.which("git"):
        return ""
    words = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    return subprocess.run(words, cwd=folder, capture_output=True, text=True, check=False).stdout.strip()

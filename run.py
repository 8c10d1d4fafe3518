"""Run a command in this checkout's own environment, installing first what the command needs.

python run.py flawline demo
python run.py pytest
"""

import json
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
PYTHON = (ROOT / ".python-version").read_text().strip()
ENVIRONMENT = ROOT / ".venv"
UV_ENVIRONMENT = ROOT / ".uv"
SCRIPTS = "Scripts" if os.name == "nt" else "bin"
STAMP = ENVIRONMENT / "installed.json"

EXTRAS_OF_WORD = {
    "demo": {"train"},
    "teach": {"train"},
    "train": {"train"},
    "serve": {"train", "station", "basler"},
    "--serve": {"station"},
    "--scheduler": {"cluster"},
}
"""What each word of a `flawline` command needs. Any other program, such as pytest, gets `ALL_EXTRAS`."""
ALL_EXTRAS = {"train", "station", "basler", "cluster", "dev"}


def extras_for(command: list[str]) -> set[str]:
    """Return the extras of pyproject.toml that a command needs."""
    if command[0] != "flawline":
        return ALL_EXTRAS
    return {extra for word in command[1:] for extra in EXTRAS_OF_WORD.get(word.partition("=")[0], ())}


def call(words: list[str | Path], failure: str) -> None:
    """Run a step of the installation, whose output goes to stderr; end with `failure` if it fails."""
    if subprocess.call(words, cwd=ROOT, stdout=sys.stderr):
        sys.exit(failure)


def find_uv() -> str:
    """Return the installer uv: the one on the PATH, or one that is fetched from PyPI into this checkout."""
    folder = UV_ENVIRONMENT / SCRIPTS
    if found := shutil.which("uv") or shutil.which("uv", path=folder):
        return found
    venv.create(UV_ENVIRONMENT, clear=True, with_pip=True)
    call([folder / "python", "-m", "pip", "install", "--quiet", "uv"], "uv cannot be installed: see pip's message.")
    return str(folder / "uv")


def has_right_python() -> bool:
    """Return whether the environment exists, runs, and has the version in .python-version."""
    python = shutil.which("python", path=ENVIRONMENT / SCRIPTS)
    return bool(python) and subprocess.run([python, "-V"], capture_output=True, text=True).stdout.startswith(
        f"Python {PYTHON}."
    )


def install(extras: set[str]) -> None:
    """Install Flawline with these extras, unless they were installed from this very pyproject.toml."""
    if not has_right_python():
        advice = f"Flawline needs Python {PYTHON}: install it from https://www.python.org/downloads/, and try again."
        call([find_uv(), "venv", "--quiet", "--clear", "--python", PYTHON, ENVIRONMENT], advice)
    project = (ROOT / "pyproject.toml").read_text(encoding="utf-8")
    stamp = json.loads(STAMP.read_text()) if STAMP.exists() else {}
    if stamp.get("project") == project and extras <= set(stamp["extras"]):
        return
    extras = extras | set(stamp.get("extras", ()))
    print(f"Installing Flawline into {ENVIRONMENT}; this happens once.", file=sys.stderr)
    options = [word for extra in sorted(extras) for word in ("--extra", extra)]
    call(
        [find_uv(), "pip", "install", "--python", ENVIRONMENT, "-e", ".", "-r", "pyproject.toml", *options],
        "The installation failed: see the message above.",
    )
    STAMP.write_text(json.dumps({"project": project, "extras": sorted(extras)}))


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    install(extras_for(sys.argv[1:]))
    path = f"{ENVIRONMENT / SCRIPTS}{os.pathsep}{os.environ.get('PATH', '')}"
    program = shutil.which(sys.argv[1], path=path) or sys.exit(f"{sys.argv[1]}: there is no such program.")
    sys.exit(subprocess.call([program, *sys.argv[2:]], env=os.environ | {"PATH": path}))

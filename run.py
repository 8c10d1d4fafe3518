"""Run a command in this checkout's own environment, creating it first if need be.

python run.py flawline demo
python run.py pytest
"""

import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
SCRIPTS = Path(sysconfig.get_path("scripts", "venv", vars={"base": str(ENVIRONMENT)}))


def install() -> None:
    """Install Flawline with its extras, unless this very pyproject.toml was installed already."""
    wanted = (ROOT / "pyproject.toml").read_bytes()
    stamp = ENVIRONMENT / "installed.toml"
    if stamp.exists() and stamp.read_bytes() == wanted:
        return
    print(f"Installing Flawline into {ENVIRONMENT}; this happens once.", file=sys.stderr)
    if not any(SCRIPTS.glob("pip*")):
        venv.create(ENVIRONMENT, with_pip=True, symlinks=os.name != "nt")
    pip = [SCRIPTS / "python", "-m", "pip", "install", "--quiet", "--editable", ".[train,cluster,station,basler,dev]"]
    if subprocess.call(pip, cwd=ROOT, stdout=sys.stderr):
        sys.exit("The installation failed: see pip's message above.")
    stamp.write_bytes(wanted)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    install()
    path = f"{SCRIPTS}{os.pathsep}{os.environ.get('PATH', '')}"
    sys.exit(subprocess.call([SCRIPTS / sys.argv[1], *sys.argv[2:]], env=os.environ | {"PATH": path}))

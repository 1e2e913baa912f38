import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PROGRAM = """
import invocant, pathlib
from invocant.testing import Scripted
package = pathlib.Path(invocant.__file__).parent
assert 'site-packages' in package.parts and (package / 'py.typed').exists()
with invocant.Run('installed'):
    print(invocant.invoke(Scripted(['return sum(numbers)']), int, numbers=[2, 5]))
"""


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@pytest.mark.install
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_runs_when_installed_outside_the_checkout(source, tmp_path):
    target = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, ROOT)
        (target,) = tmp_path.glob("*.whl")
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    programs = tmp_path / "venv" / "bin"
    run(programs / "pip", "install", "-q", "-c", ROOT / "constraints.txt", target)
    environment = os.environ | {"INVOCANT_STORE": str(tmp_path / "store.db")}
    assert run(programs / "python", "-c", PROGRAM, cwd=tmp_path, env=environment) == "7\n"
    assert "installed" in run(programs / "invocant", "runs", cwd=tmp_path, env=environment)
    assert "research" in run(programs / "invocant", "--help")
    unset = subprocess.run([programs / "invocant", "run", "Hello"], capture_output=True, text=True, env=environment)
    assert (unset.returncode, "INVOCANT_MODEL" in unset.stderr) == (2, True)


@pytest.mark.model
@pytest.mark.timeout(1800)
def test_the_readmes_command_prints_the_right_answer():
    import pandas as pd

    command = re.search(r"^\./dev (run .*?)(?: +#.*)?$", (ROOT / "README.md").read_text(), re.M)[1]
    printed = run(sys.executable, "-m", "invocant", *shlex.split(command), cwd=ROOT)
    penguins = pd.read_csv(ROOT / "examples" / "penguins.csv")
    gentoo = penguins[penguins.species == "Gentoo"].groupby("sex").body_mass_g.mean()
    assert float(printed) == pytest.approx(gentoo["male"] - gentoo["female"])

"""Runs a script beside common.ai, with this environment's extras."""

import json
import subprocess
import sys
from pathlib import Path

from tests.needs import need

ROOT = Path(__file__).parents[2]
THEIRS, OURS = "airflow.providers.common.ai", "airflow_triage.provider"


def site_packages():
    found = [*ROOT.glob(".venv-upstream/lib/*/site-packages")]
    need(found, "`make .venv-upstream/.installed`")
    return found[0]


def start(script, *arguments, with_upstream):
    # Last on the path, so that common.ai is all that comes from there.
    paths = [str(site_packages())] if with_upstream else []
    code = f"import runpy, sys; sys.path += {paths!r}; runpy.run_path({str(script)!r}, run_name='__main__')"
    return subprocess.Popen([sys.executable, "-c", code, *arguments], stdout=subprocess.PIPE, text=True)


def result(process):
    """The JSON on the script's last line."""
    output, _ = process.communicate(timeout=300)
    assert process.returncode == 0, output
    return json.loads(output.splitlines()[-1])

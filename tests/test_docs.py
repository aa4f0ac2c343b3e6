import re
from pathlib import Path

import pytest

from airflow_triage.provider_info import get_provider_info

ROOT = Path(__file__).parents[1]
EXAMPLES = [
    pytest.param(code, id=f"{page.stem}-{number}")
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    for number, code in enumerate(re.findall(r"(?s)```python\n(.*?)```", page.read_text()))
]


@pytest.mark.parametrize("code", EXAMPLES)
def test_a_python_example_runs_and_defines_something(code, tmp_path):
    (tmp_path / "example.py").write_text(code)
    names = {}
    exec(compile(code, tmp_path / "example.py", "exec"), names)
    assert names.keys() - {"__builtins__"}


def test_every_setting_is_documented():
    page = "".join((ROOT / f"docs/{name}.md").read_text() for name in ("settings", "assistant", "writer"))
    assert [
        name for name in get_provider_info()["config"]["triage"]["options"] if f"`{name}`" not in page
    ] == []

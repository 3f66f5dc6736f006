"""Run the code in the README and the manual."""

import re
import shlex
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from fastbode_kernels.cpu.device import Cpu

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_code_blocks_run(page, tmp_path, monkeypatch):
    """A page's blocks run in order, in one namespace and one empty folder. The CPU stands in for a GPU."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    monkeypatch.setitem(sys.modules, "fastbode_kernels.cuda", SimpleNamespace(open_gpu=lambda: Cpu(None)))
    namespace = {"__name__": "__main__"}
    for language, code in re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL):
        if language == "python":
            exec(compile(code, page.name, "exec"), namespace)
        elif language == "sh":
            for line in code.replace("\\\n", " ").splitlines():
                # A make target would install packages and start these tests again, so it gets a dry run.
                command = re.sub("^make", f"make --dry-run -C {shlex.quote(str(ROOT))}", line)
                result = subprocess.run(["bash", "-c", command], capture_output=True, text=True)
                assert result.returncode == 0, f"{line}\n{result.stderr}"
        else:
            assert language in ("text", "c"), f"nothing runs a block marked {language!r}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    def leads(path, anchor):
        target = page.parent / (path or page.name)
        headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE) if anchor else []
        return target.exists() and anchor in ["", *(re.sub(r"[^\w -]", "", own).replace(" ", "-") for own in headings)]

    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text())
    assert [link for link in links if not leads(*link)] == []

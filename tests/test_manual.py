"""Every example in the manual and the READMEs runs, and prints what the page says."""

import doctest
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from tables import LAYOUTS

from weightkinds.formula.functions import ROW_WISE
from weightkinds.formula.transforms import TRANSFORMS

ROOT = Path(__file__).parents[1]
PAGES = sorted([ROOT / "README.md", *ROOT.glob("docs/**/*.md"), *ROOT.glob("plugins/*/README.md")])
REFERENCE = ROOT / "docs" / "reference"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def pages_with(language):
    pages = [page for page in PAGES if blocks(page, language)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


@pages_with("pycon")
def test_python_examples(page, cli):
    text = "".join(blocks(page, "pycon")).replace("\n\n", "\n<BLANKLINE>\n")
    test = doctest.DocTestParser().get_doctest(text, {}, page.name, None, 0)
    results = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(test)
    assert results.attempted
    assert not results.failed


@pages_with("console")
def test_command_line_examples(page, cli):
    for example in "".join(blocks(page, "console")).split("$ weightkinds ")[1:]:
        line, _, printed = example.partition("\n")
        assert cli(line).output == printed


def test_the_readmes_first_command(cli, monkeypatch):
    line = blocks(ROOT / "README.md", "sh")[0].partition("bin/weightkinds ")[2]
    monkeypatch.chdir(ROOT)
    assert cli(line).stdout in (ROOT / "README.md").read_text()


def test_the_plugin_of_the_tutorial_installs_and_passes(tmp_path):
    page = (ROOT / "docs" / "how-to" / "plugin.md").read_text()
    (project := tmp_path / "project").mkdir()
    for name, code in re.findall(r'title="(.*?)"\n(.*?)```', page, re.DOTALL):
        (project / name).write_text(code)
    offline = ["--no-deps", "--no-build-isolation", "--no-index", "--target", tmp_path / "site"]
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", *offline, project], check=True)
    (project / "weightkinds_irls.py").unlink()
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    command = [sys.executable, "-m", "pytest", "-q"]
    result = subprocess.run(command, cwd=project, env=environment, capture_output=True, text=True)
    assert "23 passed" in result.stdout, result.stdout


def test_the_figures_given_for_r_are_rs():
    answers = json.loads((ROOT / "tests" / "reference" / "answers.json").read_text())
    page = (ROOT / "docs" / "other-tools.md").read_text()
    for meaning, error in zip(("precision", "sampling"), answers["small_errors"], strict=True):
        assert f"{meaning} ({error:.4f})" in page


def test_every_rule_and_function_is_documented():
    rules, formulas = ((REFERENCE / name).read_text() for name in ("rules.md", "formulas.md"))
    assert {rule.code for layout in LAYOUTS for rule in layout.rules()} <= set(
        re.findall("`(.*?)`", rules)
    )
    assert {*ROW_WISE, *TRANSFORMS} <= set(re.findall(r"`(\w+)", formulas))

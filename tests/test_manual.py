"""Every example in the manual and the READMEs runs, and prints what the page says."""

import doctest
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from tables import LAYOUTS

from weightkinds.expressions.functions import ROW_WISE, TRANSFORMS

ROOT = Path(__file__).parents[1]
PAGES = sorted([ROOT / "README.md", *ROOT.glob("docs/**/*.md"), *ROOT.glob("plugins/*/README.md")])
REFERENCE = ROOT / "docs" / "reference"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands(page, language):
    """Each command's arguments, and what it prints."""
    examples = "".join(blocks(page, language)).split("$ weightkinds ")[1:]
    assert examples
    return [example.split("\n", 1) for example in examples]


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
    for line, printed in commands(page, "console"):
        assert cli(line).output == printed


def test_the_readmes_first_command(cli, monkeypatch):
    line = blocks(ROOT / "README.md", "sh")[0].partition("bin/weightkinds ")[2]
    monkeypatch.chdir(ROOT)
    printed = cli(line).stdout
    assert "killed ~ dose" in printed
    assert printed in (ROOT / "docs" / "tutorial.md").read_text()


def test_the_plugin_of_the_how_to_installs_passes_and_serves_the_command_line(tmp_path):
    page, package = ROOT / "docs" / "how-to" / "plugin.md", tmp_path / "weightkinds_demo"
    package.mkdir()
    for name, code in re.findall(r'title="(\S*?)"\n(.*?)```', page.read_text(), re.DOTALL):
        (tmp_path / name).write_text(code)

    def run(*words):
        environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
        options = {"cwd": tmp_path, "env": environment, "text": True, "timeout": 120}
        command = [sys.executable, "-m", *words]
        result = subprocess.run(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options
        )
        assert result.returncode == 0, result.stdout
        return result.stdout

    run("pip", "install", "--no-deps", "--no-build-isolation", "--no-index", "--target=site", ".")
    shutil.rmtree(package)
    assert re.search(r"\b\d{2,} passed", run("pytest", "-q", "test_demo.py"))
    for line, printed in commands(page, 'console title="With the plugin installed"'):
        output = run("weightkinds", *line.split())
        assert doctest.OutputChecker().check_output(printed, output, doctest.ELLIPSIS), output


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

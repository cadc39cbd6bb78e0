"""The describe command says where in the file a bad value is."""

import pytest
from typer.testing import CliRunner

from weightkinds.cli import app


@pytest.mark.parametrize("flags", [[], ["--where", "y > 2"], ["--totals", "--variable", "x"]])
@pytest.mark.parametrize("piped", [False, True])
def test_an_infinite_value_is_cited_by_its_line(tmp_path, flags, piped):
    text, path = "y,x\n1,1\n2,2\n3,3\n4,inf\n5,7\n", tmp_path / "table.csv"
    path.write_text(text)
    arguments = ["describe", "-" if piped else str(path), "--value", "y", *flags]
    result = CliRunner().invoke(app, arguments, input=text)
    assert result.exit_code == 1
    assert "line 5" in result.output

"""The manual's examples run as written, each page from top to bottom.

A `text` block that directly follows a `python` block is what that example prints. In it, `...`
stands for any text, such as further digits, and the amount of white space does not matter.
"""

import doctest
import re
from pathlib import Path

import jax
import pytest

ROOT = Path(__file__).parents[1]
EXAMPLE = re.compile(r"^```python\n(.*?)^```\s*(?:^```text\n(.*?)^```)?", re.MULTILINE | re.DOTALL)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if EXAMPLE.search(page.read_text("utf-8"))
]
LENIENCY = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


def run_examples(text, name, capsys):
    """Each example whose output is not the one shown, with what it printed."""
    names, mismatches = {"__name__": "__manual__"}, []
    for code, shown in EXAMPLE.findall(text):
        with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
            exec(compile(code, name, "exec"), names)
        printed = capsys.readouterr().out
        if shown and not doctest.OutputChecker().check_output(shown, printed, LENIENCY):
            mismatches.append(f"{code}\nis shown to print\n{shown}\nbut printed\n{printed}")
    return mismatches


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_print_what_is_shown(page, tmp_path, monkeypatch, capsys, request):
    if page.name in ("README.md", "control.md"):
        request.getfixturevalue("optimized")
    monkeypatch.chdir(tmp_path)
    mismatches = run_examples(page.read_text("utf-8"), page.name, capsys)
    assert not mismatches, "\n".join(mismatches)


@pytest.mark.parametrize(("shown", "num_mismatches"), [("0.33...", 0), ("0.34...", 1)])
def test_a_wrong_output_is_noticed(shown, num_mismatches, capsys):
    page = f"```python\nprint(1 / 3)\n```\n\n```text\n{shown}\n```\n"
    assert len(run_examples(page, "page", capsys)) == num_mismatches

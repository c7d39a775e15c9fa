"""The manual matches the code.

In a page, `python` blocks run in order, and a `text` block right after one is what it prints. A
`py` block is a quotation from the source.
"""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [
    ROOT / "README.md",
    ROOT / "CHANGELOG.md",
    *ROOT.glob("examples/*.md"),
    *sorted(ROOT.glob("docs/*.md")),
]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def blocks(page, language):
    pattern = rf"^```{language}\n(.*?)^```\n(?:```text\n(.*?)^```\n)?"
    return re.findall(pattern, page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def squeezed(code):
    return "".join(code.split())


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name
)
def test_code_runs_and_prints_what_the_page_says(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for number, (code, printed) in enumerate(blocks(page, "python")):
        script = tmp_path / f"block_{number}.py"
        script.write_text(code, encoding="utf-8")
        exec(compile(code, script, "exec"), namespace)
        output = capsys.readouterr().out
        assert output == printed or not printed
    if page == ROOT / "README.md":
        assert namespace["accuracy"] > 0.8


def test_quotations_are_in_the_source():
    files = [
        *ROOT.glob("nnlite/**/*.py"),
        *ROOT.glob("kernels/**/*.py"),
        *ROOT.glob("kernels/**/*.cu*"),
    ]
    source = squeezed("".join(file.read_text(encoding="utf-8") for file in files))
    quotations = [
        code for page in PAGES for kind in ("py", "cuda") for code, _ in blocks(page, kind)
    ]
    assert quotations and [code for code in quotations if squeezed(code) not in source] == []


@each_page
def test_links_lead_somewhere(page):
    text = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", text):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    assert [
        page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme
    ] == []


def test_the_api_reference_is_current():
    maker = runpy.run_path(str(ROOT / "docs/make_api.py"))
    assert maker["PAGE"].read_text(encoding="utf-8") == maker["page"](), "run docs/make_api.py"

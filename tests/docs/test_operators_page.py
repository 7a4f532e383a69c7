import runpy
from pathlib import Path


def test_the_page_matches_the_tables():
    generator = runpy.run_path(str(Path(__file__).parents[2] / "docs" / "make_operators.py"))
    assert generator["PAGE"].read_text(encoding="utf-8") == generator["page"](), "run `python docs/make_operators.py`"

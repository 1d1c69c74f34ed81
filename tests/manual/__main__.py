"""`python -m tests.manual` rewrites the reference's tables, and with `--guide` the output in the guide too."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.manual.guide import followed
from tests.manual.tables import with_tables

DOCS = Path(__file__).parents[2] / "docs"

for page in (DOCS / "reference").glob("*.md"):
    page.write_text(with_tables(page.read_text()))
if "--guide" in sys.argv:
    with TemporaryDirectory() as folder:
        for page in sorted((DOCS / "guide").glob("*.md")):
            page.write_text(followed(page.read_text(), Path(folder)))

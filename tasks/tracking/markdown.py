"""Users' text in Markdown, as MLflow's descriptions and pull requests' comments are written."""

import html
import re

from ope.formatting import one_line


def escaped(text: str) -> str:
    """One line that cannot become markup, a table's cell, a link, a mention or an emoji."""
    text = re.sub(r"[\\`*_\[\]|~$#]", r"\\\g<0>", html.escape(one_line(text), quote=False))
    # These are linked even when they are escaped, so an invisible word joiner breaks them up.
    return re.sub(r"@(?=\w)|\#(?=\d)|:(?=//|\w+:)|\bwww(?=\.)", r"\g<0>&#8288;", text)

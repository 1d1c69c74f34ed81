"""One self-contained HTML page for a result."""

import html
import json
from collections.abc import Mapping, Sequence
from typing import Any


def render(result: Mapping[str, Any], *, launches: Sequence[Mapping[str, Any]] = ()) -> str:
    return f"<!doctype html><meta charset=utf-8><pre>{html.escape(json.dumps(result, indent=1))}</pre>"

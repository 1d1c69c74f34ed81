"""Sources of rows. Every kind lists its `Part`s, and `read` streams any of them in the columns asked for."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ope.tasks.sources.listing import list_parts
from ope.tasks.sources.parts import Part, frame_part

__all__ = ["Part", "column_names", "first_rows", "frame_part", "list_parts", "read"]

if TYPE_CHECKING:
    from ope.tasks.sources.readers import column_names, first_rows, read
else:

    def __getattr__(name: str) -> Any:
        """Listing must stay quick, so Polars is imported only by those who read."""
        if name in __all__:
            return getattr(import_module("ope.tasks.sources.readers"), name)
        raise AttributeError(name)

from typing import Any, ClassVar


class Section:
    """A table of the config. Sections are plain dataclasses; the loader checks types and refuses unknown keys."""

    __pydantic_config__: ClassVar[Any] = {"extra": "forbid"}

"""S3-compatible storage. Credentials and the endpoint come from the usual AWS settings."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from glob import has_magic
from pathlib import PurePosixPath
from typing import Any, BinaryIO

from ope.errors import ConfigError, ServiceError, require
from ope.tasks.sources.faults import changed, first_line, optional
from ope.tasks.sources.listing import FINISHED, Part, file_part, fixed_folder, inside_delta, may_be_logs

_BLOCK_BYTES = 8 << 20


def _filesystem(url: str) -> Any:
    scheme = url.partition("://")[0]
    require(scheme == "s3", f"path starts with {scheme}://; give a local path or s3://, or a database table.")
    return optional("s3fs", "s3").S3FileSystem(use_listings_cache=False)


@contextmanager
def _reaching(url: str) -> Iterator[None]:
    """Tells faults of the service, which may pass, from faults of the data."""
    from aiohttp import ClientError as TransferError
    from botocore.exceptions import BotoCoreError, NoCredentialsError  # type: ignore[import-untyped]
    from fsspec.exceptions import FSTimeoutError

    try:
        yield
    except (PermissionError, NoCredentialsError):
        # The server's own words may repeat the key.
        raise ConfigError(f"Access to {url} was refused. Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.") from None
    except (BotoCoreError, TransferError, FSTimeoutError, OSError) as error:
        if isinstance(error, FileNotFoundError) or type(error).__name__ == "FileExpired":
            raise changed() from None
        if type(error) is OSError and error.errno is None:  # how Arrow reports damaged content
            raise
        raise ServiceError(f"{url} could not be reached: {first_line(error)}.") from None


def list_objects(url: str) -> list[Part]:
    filesystem, path = _filesystem(url), url.partition("://")[2].rstrip("/")
    root = fixed_folder(path) if has_magic(path) else f"{path}/"
    with _reaching(url):
        try:
            found = filesystem.glob(path, detail=True) if has_magic(path) else filesystem.find(path, detail=True)
            for folder in [name for name, entry in found.items() if entry["type"] == "directory"]:
                found |= filesystem.find(folder, detail=True)
        except FileNotFoundError:
            return []
        for above in PurePosixPath(root, "file" * has_magic(path)).parents[:-1]:
            with suppress(PermissionError, FileNotFoundError):  # a key may be limited to its own prefix
                if path not in found and filesystem.ls(f"{above}/_delta_log"):
                    raise inside_delta(f"s3://{above}")
    return [
        file_part(f"s3://{name}", entry["ETag"].strip('"'), entry["size"])
        for name, entry in found.items()
        if entry["type"] == "file" and not name.endswith("/") and (name == path or may_be_logs(name.removeprefix(root)))
        if entry["size"] or f"{name.rpartition('/')[0]}/{FINISHED}" not in found
    ]


@contextmanager
def open_object(part: Part) -> Iterator[BinaryIO]:
    """Every request names the ETag seen on opening, so that a replaced object fails the read."""
    filesystem = _filesystem(part.name)
    with _reaching(part.name), filesystem.open(part.name, block_size=_BLOCK_BYTES) as file:
        if part.origin == "file" and file.details["ETag"].strip('"') != part.version:
            raise changed()
        yield file

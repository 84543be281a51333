"""Files as bytes and as text: unpacked where they are gzip or zip, and within the size limits."""

import glob
import importlib
import os
import re
from collections.abc import Generator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import IO, Any

from ruvcheck.core.errors import InputError
from ruvcheck.tables.formats import limits
from ruvcheck.tables.messages import about, listing, parsing

BLOCK_BYTES = 2 * limits.MIB
HEAD_BYTES = 2**16
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
GZIP, ZIP, BZIP2, XZ = b"\x1f\x8b", b"PK\x03\x04", b"BZh", b"\xfd7zXZ"


def read_text(path: Path, limit: int = limits.FILE_BYTES) -> str:
    """The text of a file (UTF-8, UTF-16 or Windows-1252; plain, gzip or zip), with "\\n" ending its lines.

    A file that is absent, unreadable or over `limit` bytes raises an InputError that names it.
    """
    with about(path):
        return as_utf8(read_bytes(path, limit=limit)).decode().replace("\r\n", "\n")


def as_utf8(data: bytes) -> bytes:
    """Text in any of the accepted encodings as UTF-8, with lines that end in LF or CRLF."""
    if not data.isascii() or b"\0" in data:
        from charset_normalizer import from_bytes

        # Tables of numbers and symbols are not prose, so no sample is scored: the first that decodes wins.
        text = from_bytes(data, cp_isolation=_ENCODINGS, threshold=100, steps=1, chunk_size=1).best()
        if text is None:
            raise InputError("is not text in UTF-8, UTF-16 or Windows-1252: save it as UTF-8")
        data = str(text).removeprefix("\ufeff").encode()
    data = data.removesuffix(b"\x1a")
    return re.sub(rb"\r+\n?", b"\n", data) if re.search(rb"\r[^\n]", data[:HEAD_BYTES]) else data


def read_bytes(path: Path, member: str | None = None, limit: int = limits.FILE_BYTES) -> bytes:
    return b"".join(blocks(path, member, limit))


def read_head(path: Path, member: str | None = None) -> bytes:
    """The first unpacked bytes of a file, which tell its format."""
    with closing(blocks(path, member, size=HEAD_BYTES)) as stream:
        return next(stream, b"")


def blocks(
    path: Path, member: str | None = None, limit: int = limits.FILE_BYTES, size: int = BLOCK_BYTES
) -> Generator[bytes, None, None]:
    """The unpacked bytes of a file, a block at a time. `member` chooses within a zip file."""
    with ExitStack() as stack:
        packed = stack.enter_context(_open(path, limit))
        limit = limits.unpacked_limit(os.fstat(packed.fileno()).st_size, limit)
        with parsing("a packed file"):
            stream, total = stack.enter_context(_unpacked(packed, member, limit)), 0
            while block := stream.read(size):
                total += len(block)
                limits.check_bytes(total, limit, "unpacked, the file")
                yield block


def _open(path: Path, limit: int) -> IO[bytes]:
    try:
        if not path.is_file():
            raise InputError("is not a regular file" if path.exists() else "no such file or folder")
        limits.check_bytes(path.stat().st_size, limit)
        return path.open("rb")
    except OSError as error:
        raise InputError(f"cannot be opened ({error.strerror}): is it locked by another program?") from None


def _unpacked(file: IO[bytes], member: str | None, limit: int) -> Any:
    magic = file.read(6)
    file.seek(0)
    if magic.startswith(ZIP):
        return _zip_member(file, member, limit)
    for start, module in (GZIP, "gzip"), (BZIP2, "bz2"), (XZ, "lzma"):
        if magic.startswith(start):
            return importlib.import_module(module).open(file)
    return file


def zip_members(file: Path | IO[bytes]) -> dict[str, int]:
    """The unpacked size of each file in a zip file, without the litter that macOS adds."""
    import zipfile

    with parsing("a zip file"), zipfile.ZipFile(file) as archive:
        entries = [entry for entry in archive.infolist() if not entry.is_dir()]
    return {e.filename: e.file_size for e in entries if not re.search(r"__MACOSX/|\.DS_Store$", e.filename)}


def _zip_member(file: IO[bytes], member: str | None, limit: int) -> IO[bytes]:
    import zipfile

    sizes = zip_members(file)
    if member is None and len(sizes) != 1:
        raise InputError(f"holds {listing(list(sizes)) or 'nothing'}, not one table: unpack it")
    member = member or next(iter(sizes))
    limits.check_bytes(sizes[member], limit, "unpacked, the file")
    return zipfile.ZipFile(file).open(member)


def read_packed(path: Path, limit: int) -> bytes:
    with _open(path, limit) as file:
        return file.read()


def is_folder(path: Path) -> bool:
    """Unlike Path.is_dir, this is False for any name that the system refuses."""
    return os.path.isdir(path)  # noqa: PTH112


def is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113


def is_zip(path: Path) -> bool:
    with _open(path, limits.FILE_BYTES) as file:
        return file.read(4) == ZIP


def is_path(source: object) -> bool:
    return isinstance(source, (str, os.PathLike))


def matching(pattern: str | os.PathLike[str]) -> list[Path]:
    """The path itself, or else the files that it matches as a pattern: not every shell expands one."""
    path = Path(pattern).expanduser()
    found = [] if is_file(path) or is_folder(path) else glob.glob(str(path))  # noqa: PTH207
    return in_natural_order([Path(name) for name in found]) or [path]


def files_in(folder: Path) -> list[Path]:
    """The files directly in a folder, but for hidden ones and Office's lock files."""
    return list(filter(is_file, _entries(folder)))


def folders_in(folder: Path) -> list[Path]:
    return list(filter(is_folder, _entries(folder)))


def _entries(folder: Path) -> list[Path]:
    try:
        return in_natural_order([path for path in folder.iterdir() if not path.name.startswith((".", "~$"))])
    except (OSError, ValueError):
        return []


def in_natural_order(paths: list[Path]) -> list[Path]:
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(12), str(path)))

"""One file's bytes, unpacked, with its format and its encoding. The content tells them, whatever the name."""

import codecs
import io
import lzma
import re
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from lit_gnn.errors import UserError

_COMPRESSIONS = {"gzip": rb"\x1f\x8b", "bz2": rb"BZh\d1AY", "zstd": rb"\x28\xb5\x2f\xfd", "xz": rb"\xfd7zXZ\0"}
_NOT_WESTERN = rb"([\xa1-\xfe])(?!\1{3})[\xa1-\xfe]{3}"  # no Western word has four accented letters in a row
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
_BLOCK = 2**16

# How the files of each format begin. All else is a table in plain text.
_BINARY = {
    "Parquet": rb"PAR1[\x00-\x08\x0e-\x1f]",
    "Feather": rb"(ARROW1|FEA1)\0",
    "Arrow stream": rb"\xff\xff\xff\xff",
    "Excel": rb"\xd0\xcf\x11\xe0",
    "zip": rb"PK(\x03\x04|\x05\x06)",
    "tar": rb".{257}ustar(\0|  \0)",
    "SQLite": rb"SQLite format 3",
    "DuckDB": rb".{8}DUCK..\0\0",
    "NumPy": rb"\x93NUMPY",
    "pickle": rb"\x80[\x02-\x05]",
    "HDF5": rb"\x89HDF",
    "MATLAB": rb"MATLAB \d\.\d MAT",
    "PDF": rb"%PDF-",
    "ORC": rb"ORC[\x00-\x08\x11]",
    "Avro": rb"Obj\x01",
}
_TEXT = {
    "GraphML": r"(?=<).*<graphml\b",
    "GEXF": r"(?=<).*<gexf\b",
    "XML or HTML": r"<(\?xml|!doctype|html|table)\b",
    "JSON": r"""\{\s*("[^\n]*"\s*:|\})|\[\s*[{\["]""",
    "Matrix Market": r"%%MatrixMarket",
    "Pajek": r"(%[^\n]*\n\s*)*\*(vertices|network)\b",
    "GML": r"((#|creator\b|version\b)[^\n]*\n\s*)*graph\s*\[",
    "edge list": r"[^\s,;]+ [^\s,;]+ \{('|\})",
    "DOT": r"((//|#)[^\n]*\n\s*)*(strict\s+)?(di)?graph\b[^\n,;\t]*\s*\{",
    "Turtle": r"(#[^\n]*\n\s*)*@(prefix|base)\s",
    "GDF": r"nodedef>",
    "TLP": r"\(tlp\b",
    "UCINET DL": r"dl[\s,]+n\s*=",
    "ARFF": r"(%[^\n]*\n\s*)*@relation\s",
    "Git LFS pointer": r"version https://git-lfs",
}


@dataclass
class File:
    name: str  # for messages
    source: str | pa.Buffer  # a path, or bytes in memory
    given_encoding: str | None = None

    def open(self) -> pa.NativeFile:
        return pa.input_stream(self.source, compression=None)

    def open_text(self, errors: str = "strict") -> io.TextIOWrapper:
        return io.TextIOWrapper(self.open(), encoding=self.encoding, errors=errors, newline="")

    def read_text(self) -> str:
        with self.open_text() as text:
            return text.read().lstrip("\ufeff")

    @cached_property
    def head(self) -> bytes:
        with self.open() as stream:
            return stream.read(_BLOCK)

    def unpacked(self) -> "File":
        """The same file without its compression."""
        codec = next((name for name, start in _COMPRESSIONS.items() if re.match(start, self.head)), None)
        if codec is None:
            return self
        with self.open() as packed:
            stream = lzma.open(packed) if codec == "xz" else pa.CompressedInputStream(packed, codec)  # noqa: SIM115
            return File(self.name, pa.py_buffer(stream.read()), self.given_encoding)

    @cached_property
    def binary_format(self) -> str | None:
        return next((name for name, start in _BINARY.items() if re.match(start, self.head, re.DOTALL)), None)

    @cached_property
    def format(self) -> str:
        if self.binary_format:
            return self.binary_format
        text = self.head[:4096].decode(self.encoding, "ignore").lstrip("\ufeff \t\r\n")
        found = (name for name, start in _TEXT.items() if re.match(start, text, re.DOTALL | re.IGNORECASE))
        return next(found, "binary" if text.rstrip("\0").count("\0") > 1 + len(text) / 50 else "text")

    @cached_property
    def encoding(self) -> str:
        """UTF-8 and UTF-16 show in the bytes. Other text is in the given encoding, else in Windows-1252."""
        import chardet

        found = chardet.detect(self._telling_bytes, include_encodings=_ENCODINGS, compat_names=False)["encoding"]
        try:
            given = codecs.lookup(self.given_encoding or "cp1252").name
        except LookupError as error:
            raise UserError(f"'{self.given_encoding}' is not an encoding. Try cp1251, cp932 or gb18030.") from error
        if found and found.startswith("utf"):
            return found
        if found and not self.given_encoding and re.search(_NOT_WESTERN, self._telling_bytes):
            raise UserError(
                f"{self.name} is neither UTF-8 nor Western text. Save it as UTF-8, or give --data.source.encoding, "
                "such as cp1251, cp932 or gb18030."
            )
        return given if self.given_encoding or found and not self._telling_bytes.isascii() else "utf-8"

    @cached_property
    def _telling_bytes(self) -> bytes:
        """The first block that is more than ASCII, which may lie far down the file."""
        with self.open() as stream:
            while block := stream.read(_BLOCK):
                if not block.isascii():
                    return block + stream.read(4)
        return self.head

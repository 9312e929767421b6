"""Where tables lie in their buffers. An operator takes it as text, which any tracer can record."""

import functools
import json
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Tensor


class TablePlace(NamedTuple):
    name: str
    buffer: int
    start: int
    rows: int
    dim: int
    row_size: int
    """Like `start`, in the buffer's elements."""
    bits: int = 0
    """Of a value, if the buffer is of bytes."""


def rows_of(place: TablePlace, buffers: list[Tensor]) -> Tensor:
    """A function, as TorchScript knows no methods of a tuple."""
    buffer = buffers[place.buffer].detach().view(-1)
    end = place.start + place.rows * place.row_size
    if end > buffer.numel():
        raise RuntimeError(
            f"table '{place.name}' needs {end} elements of a buffer that has {buffer.numel()}"
            + "; have its weights been initialized?"
        )
    return buffer[place.start : end].view(place.rows, place.row_size)


@dataclass
class Layout:
    tables: list[TablePlace]
    table_per_key: list[int]
    pooling: str
    bad_ids: str

    def text(self) -> str:
        return json.dumps(vars(self))

    def bind(self, binary: Any, buffers: list[Tensor]) -> Any:
        """The binary's TableSet."""
        tables = []
        for place in self.tables:
            rows = rows_of(place, buffers)
            if place.bits:
                rows = rows[:, : unpadded_row_bytes(place.dim, place.bits)]
            tables.append(binary.Table(place.name, rows, place.dim, place.bits))
        return binary.TableSet(tables, self.table_per_key, self.pooling, self.bad_ids)


def unpadded_row_bytes(dim: int, bits: int, scale_bytes: int = 4) -> int:
    return dim * bits // 8 + (scale_bytes if bits <= 8 else 0)


@functools.lru_cache(maxsize=4096)
def parse(text: str) -> tuple[Layout, list[int]]:
    """The layout, and the width of each key's output."""
    fields = json.loads(text)
    layout = Layout(**fields | {"tables": [TablePlace(*table) for table in fields["tables"]]})
    return layout, [layout.tables[table].dim for table in layout.table_per_key]

"""The io/ case: Criteo text to batches, beside pyarrow's reader and TorchRec's conversion."""

import contextlib
import io
import random
import tempfile
from collections.abc import Iterator
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy
import pyarrow
import pyarrow.csv
import torch

from harness import native
from harness.contest import Case, Contest
from harness.turns import Call

ROWS = 50_000


def synthetic_rows() -> Iterator[str]:
    """Cells are empty, and integers long, about as often as in the Kaggle set."""
    draw = random.Random(0)
    while True:
        label = [str(int(draw.random() < 0.25))]
        dense = [
            str(int(draw.paretovariate(0.5)) % 10**6) * (draw.random() > 0.2) for _ in range(13)
        ]
        sparse = [f"{draw.getrandbits(32):08x}" * (draw.random() > 0.11) for _ in range(26)]
        yield "\t".join(label + dense + sparse)


def arrow_table(path: Path) -> Any:
    """On one thread. It leaves the ids as text, as it reads no bare hexadecimal."""
    types = [pyarrow.int64()] * 14 + [pyarrow.binary()] * 26
    names = [f"column_{c}" for c in range(len(types))]
    return pyarrow.csv.read_csv(
        path,
        pyarrow.csv.ReadOptions(use_threads=False, column_names=names),
        pyarrow.csv.ParseOptions(delimiter="\t", quote_char=False),
        pyarrow.csv.ConvertOptions(column_types=dict(zip(names, types, strict=True))),
    )


def build(source: Path | None) -> Contest:
    from torchrec.datasets.criteo import BinaryCriteoUtils

    if source is None:
        rows = synthetic_rows()
    else:
        with source.open() as file:
            rows = cycle([line.rstrip("\n") for line in islice(file, ROWS)])
    folder = tempfile.TemporaryDirectory()
    path = Path(folder.name, "day_0")
    path.write_text("\n".join(islice(rows, ROWS)) + "\n")

    def torchrec(_: int) -> None:
        outputs = [f"{folder.name}/{name}.npy" for name in ("dense", "sparse", "labels")]
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            BinaryCriteoUtils.tsv_to_npys(str(path), *outputs)

    id_sum = torch.zeros(1, dtype=torch.int64)
    ours = native.Job("read_criteo", bytes(path), id_sum)
    ours(0)
    torchrec(0)
    if int(id_sum) != int(numpy.load(f"{folder.name}/sparse.npy").astype(numpy.uint32).sum()):
        raise AssertionError("TorchRec read other ids")
    cells = (cell for column in arrow_table(path).columns[14:] for cell in column.to_pylist())
    if int(id_sum) != sum(int(cell or b"0", 16) for cell in cells):
        raise AssertionError("pyarrow read other ids")
    peers: dict[str, Call] = {"torchrec": torchrec, "pyarrow.csv": lambda _: arrow_table(path)}
    return Contest([ours], peers, bytes_read=path.stat().st_size)


def cases(source: Path | None) -> Iterator[Case]:
    yield Case("io/criteo_text", partial(build, source), threaded=False)

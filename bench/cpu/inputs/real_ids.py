"""Batches of real ids, from files that the user has."""

import csv
import random
from collections import defaultdict
from itertools import islice
from pathlib import Path

import torch

from cpu.inputs.workloads import MLPERF, Shape, prefix_sums

Sample = list[list[int]]
"""A bag for each table."""

BATCH_SIZE, MOST_BATCHES, HISTORY = 2048, 16, 100


def shape_of(path: Path, samples: list[Sample], rows: list[int], dim: int) -> Shape:
    if len(samples) < BATCH_SIZE:
        raise ValueError(f"{path} has {len(samples)} samples, but a batch needs {BATCH_SIZE}")
    batches = []
    for last in range(BATCH_SIZE, len(samples) + 1, BATCH_SIZE)[:MOST_BATCHES]:
        bags = [bag for key in zip(*samples[last - BATCH_SIZE : last], strict=True) for bag in key]
        ids = torch.tensor([id_ for bag in bags for id_ in bag], dtype=torch.int64)
        batches.append((ids, prefix_sums([len(bag) for bag in bags])))
    return Shape(rows, [dim] * len(rows), [], BATCH_SIZE, recorded=batches)


def criteo(path: Path) -> Shape:
    """Each value modulo the rows of MLPerf's table. A missing one is an empty bag."""
    samples = []
    with path.open() as file:
        for number, line in enumerate(islice(file, BATCH_SIZE * MOST_BATCHES), 1):
            cells = line.rstrip("\n").split("\t")
            if len(cells) != 40:
                raise ValueError(f"{path}:{number}: {len(cells)} cells between tabs; 40 expected")
            pairs = zip(cells[14:], MLPERF.rows, strict=True)
            samples.append([[int(cell, 16) % rows] if cell else [] for cell, rows in pairs])
    return shape_of(path, samples, MLPERF.rows, dim=128)


def read_csv(path: Path, *columns: str) -> list[list[str]]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        reader = csv.DictReader(file, restval="")
        if not set(columns) <= set(reader.fieldnames or ()):
            raise ValueError(f"{path} needs the columns {', '.join(columns)}")
        return [[row[name] for name in columns] for row in islice(reader, 1_000_000)]


def movielens(folder: Path) -> Shape:
    """A shuffled sample for each rating: its user, movie and genres, and the user's last movies."""
    numbers: dict[str, int] = {}
    genres = {
        movie: [numbers.setdefault(name, len(numbers)) for name in names.split("|")]
        for movie, names in read_csv(folder / "movies.csv", "movieId", "genres")
    }
    ratings = read_csv(folder / "ratings.csv", "userId", "movieId", "timestamp")
    seen: dict[str, list[int]] = defaultdict(list)
    samples = []
    for user, movie, _ in sorted(ratings, key=lambda rating: int(rating[2])):
        samples.append([[int(user)], [int(movie)], genres.get(movie, []), seen[user][-HISTORY:]])
        seen[user].append(int(movie))
    random.Random(0).shuffle(samples)
    users, movies = (1 + max((sample[k][0] for sample in samples), default=0) for k in (0, 1))
    return shape_of(folder, samples, [users, movies, len(numbers), movies], dim=64)


def shapes(criteo_file: Path | None, movielens_folder: Path | None) -> dict[str, Shape]:
    found = {"criteo": criteo(criteo_file)} if criteo_file else {}
    return found | ({"movielens": movielens(movielens_folder)} if movielens_folder else {})

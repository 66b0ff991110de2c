"""Finding the rows whose vectors have the greatest inner product with a query, among many.

k-means divides the vectors into cells, and a search scans the cells whose centres score best
(faiss's inverted file). That would miss a vector which lies far from its centre, as that of an arm
which has done unusually well does. So the furthest are *loose*: they are held apart, with those
that changed lately, and every search scans them all.

Now and then a search is checked against a scan of everything. A miss widens the searches that
follow, and once they are as wide as they may be, the cells are made again.

Nothing here reads a clock or an unseeded generator, so the same calls give the same answers.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import faiss
import numpy as np
from numpy.typing import NDArray

from evenhand.bandits.numeric.layout import Floats, Ints

_Vectors = NDArray[np.float32]
_Mask = NDArray[np.bool_]

_MOST_LOOSE = 4096
_CHUNK = 1 << 16  # rows that are read at a time
_SAMPLE = 4096  # rows that tell in which cells a filter leaves anything
_FIRST_SEARCHES = 32  # these scan everything, and show which places the cells should tell apart
_LEAST_CELLS, _FIRST_CELLS, _MOST_CELLS = 20.0, 40.0, 96.0  # of the mean size, for one search
_OPTIMISM = 2.0  # how much a cell's radius adds to its score
_CHECKED = 10  # of the best rows
_LARGEST = 60_000  # that half precision holds
_BYTE = 8  # faiss reads a mask as bits. With ids of 8 times the row, it can read numpy's bytes.


class VectorIndex:
    """Indexes rows from 0 up. `vectors_of` gives their vectors as they are now."""

    def __init__(self, vectors_of: Callable[[Ints], Floats]) -> None:
        self._vectors_of = vectors_of
        self._size = 0
        self._changed: set[int] = set()
        self._squares = np.zeros(0)  # of recent queries, by place
        self._searches = self._built_at = self._check_at = self._built_rows = 0
        self._width = _LEAST_CELLS
        self._loose: Ints = np.zeros(0, np.int64)
        self._loose_places: dict[int, int] = {}  # in `_loose`, by row
        self._loose_vectors: _Vectors = np.zeros((0, 0), np.float32)

    def mark_changed(self, rows: Ints) -> None:
        """Note that these rows' vectors must be read again before the next search."""
        if self._built_rows:
            self._changed.update(rows.tolist())
            if 2 * len(self._changed) > self._size:  # it is quicker to start again
                self._changed, self._built_rows = set(), 0

    def search(self, query: Floats, is_allowed: _Mask, count: int) -> Ints:
        """Return about the best `count` allowed rows. The mask says how many rows there are."""
        self._observe(query)
        with _one_thread():
            self._catch_up(len(is_allowed))
            scaled = _padded(query / self._scale)
            scaled[-1] = _OPTIMISM * np.linalg.norm(scaled) / math.sqrt(len(query))
            scores, rows = self._scan(scaled, is_allowed, count, self._probes(scaled, is_allowed))
            if len(rows) < count:
                scores, rows = self._scan(scaled, is_allowed, count, self._cells.nlist)
            if self._searches >= self._check_at:
                self._check(scaled, is_allowed, scores)
        return rows

    def _observe(self, query: Floats) -> None:
        if len(query) != len(self._squares):
            self._squares, self._searches, self._built_rows = np.zeros(len(query)), 0, 0
        self._searches += 1
        self._squares += (query**2 - self._squares) / min(self._searches, 1000)

    def _catch_up(self, size: int) -> None:
        changed = np.array(sorted(self._changed), np.int64)
        changed = np.append(changed[changed < self._size], np.arange(self._size, size))
        self._size, self._changed = size, set()
        # The wait doubles up to a limit, so that building never takes most of the time.
        wait = min(max(self._built_at, 4 * _FIRST_SEARCHES), size // 16)
        is_worn = self._width >= _MOST_CELLS and self._searches >= self._built_at + wait
        if is_worn or size > 2 * self._built_rows or self._searches == _FIRST_SEARCHES:
            self._build(size)
        elif len(changed):
            self._loosen(changed)

    def _build(self, size: int) -> None:
        self._cells: Any = None  # first, so that two are never held
        cells = 1 if self._searches < _FIRST_SEARCHES else math.isqrt(2 * size)
        sample = np.random.default_rng(0).choice(size, min(size, max(_SAMPLE, 32 * cells)), False)
        vectors = self._vectors_of(sample)
        # A place counts as much as the queries weigh it, and a little even if they do not yet.
        weights = np.sqrt(self._squares / (self._squares.max() or 1.0))
        least = 0.05 / np.maximum(1.0, vectors.std(axis=0))
        self._mean, self._scale = vectors.mean(axis=0), weights + least
        places = (scaled := self._scaled(vectors)).shape[1]
        self._k_means = faiss.Kmeans(places, cells, niter=8, seed=0, min_points_per_centroid=1)
        self._k_means.train(scaled)
        self._sample, self._sample_cells = sample[:_SAMPLE], self._nearest(scaled[:_SAMPLE])[1]
        self._centres, centres = np.array(self._k_means.centroids), faiss.IndexFlatIP(places)
        self._cells = faiss.IndexIVFScalarQuantizer(
            centres, places, cells, faiss.ScalarQuantizer.QT_fp16, faiss.METRIC_INNER_PRODUCT, False
        )
        self._cells.is_trained = True  # half precision has nothing to learn
        self._place(np.arange(size))
        self._built_rows, self._built_at, self._width = size, self._searches, _FIRST_CELLS
        self._check_at = max(self._searches, _FIRST_SEARCHES) + 1

    def _loosen(self, rows: Ints) -> None:
        """Take in changed rows. Their old vectors stay in the cells, where searches skip them."""
        new = np.array([row for row in rows.tolist() if row not in self._loose_places], np.int64)
        held = len(self._loose)
        if held + len(new) > _MOST_LOOSE:
            self._remove(rows := np.concatenate([self._loose, new]))
            self._place(rows)
            return
        self._loose = np.concatenate([self._loose, new])
        self._loose_places.update(zip(new.tolist(), range(held, len(self._loose)), strict=True))
        places = [self._loose_places[row] for row in rows.tolist()]
        self._loose_vectors[places] = self._scaled(self._vectors_of(rows))

    def _place(self, rows: Ints) -> None:
        """Put rows in their cells. Those furthest from their centres become the loose ones."""
        placed = []
        for start in range(0, len(rows), _CHUNK):
            chunk = rows[start : start + _CHUNK]
            vectors, ids = self._scaled(self._vectors_of(chunk)), chunk * _BYTE
            distance, cells = self._nearest(vectors)
            pointers = faiss.swig_ptr(vectors), faiss.swig_ptr(ids), faiss.swig_ptr(cells)
            self._cells.add_core(len(chunk), *pointers)
            placed.append((distance, cells))
        distances, cells = map(np.concatenate, zip(*placed, strict=True))
        furthest = _best(distances, _MOST_LOOSE // 2)
        self._loose, distances[furthest] = rows[furthest], 0
        np.maximum.at(self._centres[:, -1], cells, np.sqrt(distances))
        self._cells.quantizer.reset()
        self._cells.quantizer.add(self._centres)
        self._loose_places = {row: place for place, row in enumerate(self._loose.tolist())}
        self._loose_vectors = np.zeros((_MOST_LOOSE, self._cells.d), np.float32)
        self._loose_vectors[: len(self._loose)] = self._scaled(self._vectors_of(self._loose))

    def _remove(self, rows: Ints) -> None:
        is_gone = np.zeros(self._size, np.bool_)
        is_gone[rows] = True
        self._cells.remove_ids(_selector(is_gone))

    def _probes(self, query: _Vectors, is_allowed: _Mask) -> int:
        """Count the best cells that together hold enough allowed rows, going by the sample."""
        scores = self._centres @ query
        sampled = scores[self._sample_cells[is_allowed[self._sample]]]
        # A filter that leaves a quarter of the rows needs about half as many of them scanned.
        wanted = math.ceil(self._width / len(scores) * math.sqrt(len(sampled) * len(self._sample)))
        if not 0 < wanted < len(sampled):
            return len(scores)
        return int(np.count_nonzero(scores >= np.partition(sampled, -wanted)[-wanted]))

    def _scan(
        self, query: _Vectors, is_allowed: _Mask, count: int, probes: int
    ) -> tuple[_Vectors, Ints]:
        loose, is_open = self._loose, is_allowed[self._loose]
        is_allowed[loose] = False  # for a moment: a copy would take longer than the scan
        try:
            params = faiss.SearchParametersIVF(sel=_selector(is_allowed), nprobe=probes)  # type: ignore[call-arg]
            [scores], [ids] = self._cells.search(query[None], count, params=params)
        finally:
            is_allowed[loose] = is_open
        loose_scores = self._loose_vectors[: len(loose)] @ query
        is_kept, is_found = is_open & (loose_scores >= scores[-1]), ids >= 0
        scores = np.concatenate([scores[is_found], loose_scores[is_kept]])
        best = _best(scores, count)
        return scores[best], np.concatenate([ids[is_found] // _BYTE, loose[is_kept]])[best]

    def _check(self, query: _Vectors, is_allowed: _Mask, found: _Vectors) -> None:
        """Move the width towards one miss in about 80. Scores are compared, as rows may tie."""
        best, _ = self._scan(query, is_allowed, _CHECKED, self._cells.nlist)
        missed = max(0, len(best) - int(np.count_nonzero(found >= best.min(initial=np.inf))))
        self._width *= 1.25**missed if missed else 0.97
        self._width = min(max(self._width, _LEAST_CELLS), _MOST_CELLS)
        cost = self._cells.nlist / self._width  # of a check, in searches
        self._check_at = self._searches + math.ceil(cost * (1 if missed else 4))

    def _scaled(self, vectors: Floats) -> _Vectors:
        return _padded(((vectors - self._mean) * self._scale).clip(-_LARGEST, _LARGEST))

    def _nearest(self, vectors: _Vectors) -> tuple[_Vectors, Ints]:
        """Return each vector's squared distance from the nearest centre, and that cell."""
        distances, cells = self._k_means.assign(vectors)
        return distances, cells


def _padded(values: Floats) -> _Vectors:
    """Add a place for a cell's radius, and more up to a multiple of 8, on which faiss is quick."""
    *rows, places = values.shape
    padded = np.zeros((*rows, places + 8 - places % 8), np.float32)
    padded[..., :places] = values
    return padded


def _best(scores: _Vectors, count: int) -> Ints:
    if len(scores) <= count:
        return np.arange(len(scores))
    return np.argpartition(scores, -count)[-count:]


def _selector(mask: _Mask) -> Any:
    """The mask must outlive the result."""
    return faiss.IDSelectorBitmap(len(mask), faiss.swig_ptr(mask.view(np.uint8)))


@contextmanager
def _one_thread() -> Iterator[None]:
    """A worker has one core, and the rounding must not depend on how many the machine has."""
    threads = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(1)
    try:
        yield
    finally:
        faiss.omp_set_num_threads(threads)

"""Gives buffers places in arenas, so that those whose lives do not overlap share memory."""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from heapq import heappop, heappush
from itertools import accumulate, chain
from typing import Any

from kreg.core.expr import round_up
from kreg.core.plan import Image
from kreg.core.schedule import Place
from kreg.core.size import example, most

_GOOD_ENOUGH = 1.03  # times the largest live set


@dataclass
class Life:
    """A buffer that is needed from one stage to another, inclusive."""

    nbytes: int
    first: int
    last: int
    image: Image | None = None
    exact: bool = False  # whether a larger image will not do


def largest_live_set(lives: Sequence[Life]) -> int:
    changes = [0] * (max((life.last for life in lives), default=0) + 2)
    for life in lives:
        changes[life.first] += life.nbytes
        changes[life.last + 1] -= life.nbytes
    return max(accumulate(changes))


class _Occupancy:
    """Which addresses are taken at which times: a segment tree over time, holding merged address ranges.

    Ranges are flat sorted lists [start, end, start, end, ...]. Merging keeps them short however many buffers are
    alive, so a placement costs about the logarithm of the number of stages.
    """

    def __init__(self, stages: int) -> None:
        self._leaves = 1 << stages.bit_length()
        self._throughout: list[list[int]] = [[] for _ in range(2 * self._leaves)]
        self._at_some_time: list[list[int]] = [[] for _ in range(2 * self._leaves)]

    def _nodes(self, life: Life) -> tuple[list[int], set[int]]:
        """The nodes that tile a life, and their ancestors."""
        tiles, low, high = [], life.first + self._leaves, life.last + 1 + self._leaves
        while low < high:
            if low & 1:
                tiles.append(low)
            if high & 1:
                tiles.append(high - 1)
            low, high = (low + 1) >> 1, high >> 1
        return tiles, {node >> level for node in tiles for level in range(1, node.bit_length())}

    def place(self, life: Life, size: int, arena_size: int) -> int:
        """Takes the lowest free address at which the buffer lies within one arena."""
        tiles, ancestors = self._nodes(life)
        lists = [self._at_some_time[node] for node in tiles] + [self._throughout[node] for node in ancestors]
        taken = sorted(pair for ranges in lists if ranges for pair in zip(ranges[::2], ranges[1::2], strict=True))
        address = 0
        for start, end in taken:
            if address + size <= start:
                break
            address = max(address, end)
            if address % arena_size + size > arena_size:
                address = round_up(address, arena_size)
        for node in tiles:
            _merge(self._throughout[node], address, address + size)
        for node in (*tiles, *ancestors):
            _merge(self._at_some_time[node], address, address + size)
        return address


def _merge(ranges: list[int], start: int, end: int) -> None:
    low, high = bisect_left(ranges, start), bisect_right(ranges, end)
    ranges[low:high] = [start] * (low % 2 == 0) + [end] * (high % 2 == 0)


def _orders() -> Iterator[Callable[[Life], tuple[int, ...]]]:
    """Largest first is best on most networks; the others mend its rare bad cases."""
    yield lambda life: (-life.nbytes, life.first)
    yield lambda life: (-life.nbytes * (life.last - life.first + 1), life.first)
    yield lambda life: (life.first - life.last, -life.nbytes)
    yield lambda life: (-life.nbytes.bit_length() // 2, life.first)
    yield lambda life: (life.first, -life.nbytes)
    yield lambda life: (-life.last, -life.nbytes)


def assign(lives: Sequence[Life], alignment: int, max_buffer: int) -> tuple[list[Place], list[int]]:
    """A place for each buffer, and the arenas' sizes. No buffer may be larger than `max_buffer`."""
    if not lives:
        return [], []
    sizes = [round_up(max(life.nbytes, 1), alignment) for life in lives]
    arena_size = max(max_buffer // alignment * alignment, *sizes)
    bound = largest_live_set([Life(size, life.first, life.last) for size, life in zip(sizes, lives, strict=True)])
    best: list[int] = []
    best_top = 0
    for order in _orders():
        occupancy, addresses = _Occupancy(max(life.last for life in lives) + 1), [0] * len(lives)
        for _, index in sorted((order(life), index) for index, life in enumerate(lives)):
            addresses[index] = occupancy.place(lives[index], sizes[index], arena_size)
        top = max(address + size for address, size in zip(addresses, sizes, strict=True))
        if not best or top < best_top:
            best, best_top = addresses, top
        if best_top <= bound * _GOOD_ENOUGH:
            break
    places = [Place(*divmod(address, arena_size), life.nbytes) for address, life in zip(best, lives, strict=True)]
    arenas = [0] * (max(place.arena for place in places) + 1)
    for place in places:
        arenas[place.arena] = max(arenas[place.arena], place.offset + max(place.nbytes, 1))
    return places, arenas


def assign_whole(lives: Sequence[Life]) -> tuple[list[Place], list[int]]:
    """Like `assign`, but every place starts its arena, so that no sub-buffer is needed. It takes more memory."""
    bound = largest_live_set(lives)
    best: tuple[list[int], list[int]] | None = None
    for chosen in chain((_first_free(lives, order) for order in _orders()), _closest_fits(lives)):
        arenas = [0] * (max(chosen, default=-1) + 1)
        for life, arena in zip(lives, chosen, strict=True):
            arenas[arena] = max(arenas[arena], life.nbytes, 1)
        if best is None or sum(arenas) < sum(best[1]):
            best = chosen, arenas
        if sum(best[1]) <= bound * _GOOD_ENOUGH:
            break
    assert best
    return [Place(arena, 0, life.nbytes) for arena, life in zip(best[0], lives, strict=True)], best[1]


def assign_open(lives: Sequence[Life]) -> tuple[list[Place], list[Any]]:
    """For buffers whose sizes are open. Each has a whole arena, which can then grow without moving any other."""
    places, arenas = assign_whole(example(list(lives)))
    needs: list[dict[Any, None]] = [{} for _ in arenas]
    for place, life in zip(places, lives, strict=True):
        needs[place.arena][life.nbytes] = None
    own = [Place(place.arena, 0, life.nbytes) for place, life in zip(places, lives, strict=True)]
    return own, [reduce(most, sizes) for sizes in needs]


def _first_free(lives: Sequence[Life], order: Callable[[Life], tuple[int, ...]]) -> list[int]:
    """Each buffer in turn takes the first arena that is free throughout its life."""
    occupancy, chosen = _Occupancy(max((life.last for life in lives), default=0) + 1), [0] * len(lives)
    for _, index in sorted((order(life), index) for index, life in enumerate(lives)):
        chosen[index] = occupancy.place(lives[index], 1, len(lives))
    return chosen


def _closest_fits(lives: Sequence[Life]) -> Iterator[list[int]]:
    """Forwards in time, then backwards: each buffer takes the smallest free arena that holds it, or else grows one."""
    for spans in ([(life.first, life.last) for life in lives], [(-life.last, -life.first) for life in lives]):
        chosen = [0] * len(lives)
        free: list[tuple[int, int]] = []  # (size, arena), sorted
        busy: list[tuple[int, int, int]] = []  # a heap of (last use, size, arena)
        for index in sorted(range(len(lives)), key=lambda index: (spans[index][0], -lives[index].nbytes)):
            (first, last), nbytes = spans[index], lives[index].nbytes
            while busy and busy[0][0] < first:
                insort(free, heappop(busy)[1:])
            size, arena = free.pop(min(bisect_left(free, (nbytes, 0)), len(free) - 1)) if free else (0, len(busy))
            heappush(busy, (last, max(size, nbytes), arena))
            chosen[index] = arena
        yield chosen


def assign_images(lives: Sequence[Life], max_bytes: int) -> tuple[list[Place], list[Image]]:
    """Largest first, each takes the free image that must grow least to hold it, unless a new one would cost less."""
    images: list[Image] = []
    users: list[list[Life]] = []
    places: dict[int, Place] = {}
    for index in sorted(range(len(lives)), key=lambda index: -lives[index].nbytes):
        life, own = lives[index], lives[index].image
        assert own
        best, least = (len(images), own), own.nbytes
        for at, image in enumerate(images):
            grown = Image(own.dtype, max(image.width, own.width), max(image.height, own.height))
            fits = image.dtype == own.dtype and grown.nbytes <= max_bytes and grown.nbytes - image.nbytes < least
            if fits and all(_can_share(life, other, grown) for other in users[at]):
                best, least = (at, grown), grown.nbytes - image.nbytes
        at, image = best
        if at == len(images):
            images.append(image)
            users.append([])
        images[at], places[index] = image, Place(at, 0, life.nbytes)
        users[at].append(life)
    return [places[index] for index in range(len(lives))], images


def _can_share(a: Life, b: Life, image: Image) -> bool:
    return (a.last < b.first or b.last < a.first) and all(life.image == image for life in (a, b) if life.exact)

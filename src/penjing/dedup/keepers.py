"""Within each group of candidates, choose the keepers. Each duplicate is checked against its own keeper: no chains."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from penjing.core.fold import fold
from penjing.core.packs import Packs
from penjing.core.records import Reason
from penjing.core.split import sides
from penjing.core.units import Hashes, compiled
from penjing.dedup.facts import facts_of
from penjing.dedup.lsh import record_shingles
from penjing.dedup.neighbours import nearest
from penjing.models.embed import cached_vectors

if TYPE_CHECKING:
    from penjing.dedup.stage import DedupSettings

Vectors = NDArray[np.float32]
_RIVALS = 16
"""A record is compared with this many keepers at most, which keeps the largest groups linear."""
_PLAIN_COSINE = 0.97
_SCHEMA = {"row": pl.UInt64, "duplicate_of": pl.String, "duplicate_reason": pl.String, "similarity": pl.Float64}


class Match(NamedTuple):
    keeper: int
    reason: Reason
    similarity: float


def choose_keepers(members: pl.DataFrame, packs: Packs, settings: "DedupSettings", cache: Path) -> pl.DataFrame:
    """`members` is sorted by group `key`, then by who should be kept."""
    if members.is_empty():
        return pl.DataFrame(schema=_SCHEMA)
    same = fold(members["turns"].list.join("\x1f")).str.replace_all(r"(\S)[^\S\n]+", "${1} ")
    members = members.with_columns(first=pl.col("row").first().over("key", same))
    distinct = members.filter(pl.col("row") == pl.col("first"))
    compared = distinct.filter(pl.col("key").is_duplicated())
    if compared.is_empty():
        matches = {}
    elif settings.plain:
        matches = _by_cosine_alone(compared, settings.encoder, cache)
    else:
        matches = _Comparison(compared, packs, settings).run(cache)
    rows, ids = compared["row"].to_list(), compared["id"].to_list()
    found = [(rows[n], ids[match.keeper], match.reason.value, match.similarity) for n, match in matches.items()]
    # A copy shares the fate of the first of its kind.
    fates = distinct.select("row", "id").join(pl.DataFrame(found, _SCHEMA, orient="row"), on="row", how="left")
    joined = members.select("row", "first").join(fates, left_on="first", right_on="row")
    return joined.filter(pl.col("duplicate_of").is_not_null() | (pl.col("row") != pl.col("first"))).select(
        "row",
        duplicate_of=pl.coalesce("duplicate_of", "id"),
        duplicate_reason=pl.col("duplicate_reason").fill_null(Reason.EXACT_DUPLICATE.value),
        similarity=pl.col("similarity").fill_null(1),
    )


class _Comparison:
    def __init__(self, members: pl.DataFrame, packs: Packs, settings: "DedupSettings") -> None:
        self.members, self.settings, self.facts = members, settings, facts_of(packs)
        wording = self.facts.wording(members)["wording"]
        self.wording = wording.to_list()
        self.plain = wording.list.join("\x1f").str.replace_all("[ ,]+", "").to_list()
        self.shingles = record_shingles(members["turns"])
        self.undecided = False

    def run(self, cache: Path) -> dict[int, Match]:
        """Compare words first. Only a group in which that leaves a possible paraphrase meets the encoder."""
        sizes = self.members["key"].rle().struct.field("len").to_list()
        matches: dict[int, Match] = {}
        open_groups = []
        for end, size in zip(np.cumsum(sizes).tolist(), sizes, strict=True):
            self.undecided = False
            found = self._greedy(range(end - size, end), None)
            if self.undecided and self.settings.semantic:
                open_groups.append(range(end - size, end))
            else:
                matches |= found
        if open_groups:
            undecided = self.members[[member for group in open_groups for member in group]]
            vectors = record_vectors(undecided, self.settings.encoder, cache)
            for group, own in zip(open_groups, np.split(vectors, np.cumsum([*map(len, open_groups)])), strict=False):
                matches |= self._greedy(group, own)
        return matches

    def _greedy(self, group: range, vectors: Vectors | None) -> dict[int, Match]:
        keepers: list[int] = []
        by_wording: dict[str, int] = {}
        matches: dict[int, Match] = {}
        neighbours = None
        if vectors is not None and len(group) > _RIVALS:
            neighbours = nearest(vectors.reshape(len(vectors), -1), _RIVALS) + group.start
        for member in group:
            rivals: Iterable[int] = keepers[-_RIVALS:]
            if neighbours is not None:
                rivals = [n for n in neighbours[member - group.start].tolist() if n < member and n not in matches]
            twin = by_wording.get(self.plain[member])
            for keeper in rivals if twin is None else (twin, *rivals):
                cosine = None if vectors is None else _cosine(*vectors[[member - group.start, keeper - group.start]])
                if match := self._match(member, keeper, cosine):
                    matches[member] = match
                    break
            else:
                keepers.append(member)
                by_wording[self.plain[member]] = member
        return matches

    def _match(self, member: int, keeper: int, cosine: float | None) -> Match | None:
        jaccard = _jaccard(self.shingles.of(member), self.shingles.of(keeper))
        near = self.settings.near and (jaccard >= self.settings.similarity or self.plain[member] == self.plain[keeper])
        if not near and not self.settings.semantic:
            return None
        check = self.facts.agree_but_for_additions if near and self.settings.reposts else self.facts.agree
        if not check(self.wording[member], self.wording[keeper]):
            return None
        if near:
            return Match(keeper, Reason.NEAR_DUPLICATE, round(jaccard, 3))
        if cosine is None:
            self.undecided = True
        elif round(cosine, 3) >= self.settings.cosine:
            return Match(keeper, Reason.SEMANTIC_DUPLICATE, round(cosine, 3))
        return None


def _cosine(first: Vectors, second: Vectors) -> float:
    """Of the side that is less alike, so that a shared answer cannot hide another question."""
    return float((first * second).sum(axis=1).min())


def _by_cosine_alone(members: pl.DataFrame, encoder: str, cache: Path) -> dict[int, Match]:
    """The usual method, as a baseline: one vector for each record, and no fact check."""
    vectors, keepers = (
        cached_vectors(members["turns"].list.join("\n").to_list(), encoder, cache),
        np.arange(len(members)),
    )
    while True:  # A large cluster is more than any one record's neighbours, so it takes several rounds.
        left = np.flatnonzero(keepers == np.arange(len(keepers)))
        for member, others in zip(left, left[nearest(vectors[left], _RIVALS)], strict=True):
            alike = others[(others < member) & (vectors[keepers[others]] @ vectors[member] >= _PLAIN_COSINE)]
            keepers[member] = keepers[alike[0]] if len(alike) else member
        keepers = keepers[keepers]
        if (keepers[left] == left).all():
            break
    cosines = (vectors * vectors[keepers]).sum(1).astype(float).round(3).tolist()
    merged = np.flatnonzero(keepers != np.arange(len(keepers))).tolist()
    return {member: Match(int(keepers[member]), Reason.SEMANTIC_DUPLICATE, cosines[member]) for member in merged}


def record_vectors(records: pl.DataFrame, encoder: str, cache: Path) -> Vectors:
    """Records by sides by dimensions. A document stands on both sides."""
    first, second = sides(records).iter_columns()
    vectors = cached_vectors([*first, *second.zip_with(second != "", first)], encoder, cache)
    return np.stack(np.split(vectors, 2), axis=1)


@compiled
def _jaccard(first: Hashes, second: Hashes) -> float:
    """By one small open-addressing table, whose slots note which of the two have the shingle."""
    size = 4
    while size < 2 * (len(first) + len(second)):
        size *= 2
    keys, owners = np.zeros(size, dtype=np.uint64), np.zeros(size, dtype=np.uint8)
    for owner, hashes in ((1, first), (2, second)):
        for value in hashes:
            slot = np.int64(value >> np.uint64(1)) & (size - 1)
            while owners[slot] and keys[slot] != value:
                slot = (slot + 1) & (size - 1)
            keys[slot] = value
            owners[slot] |= owner
    return float((owners == 3).sum() / max((owners > 0).sum(), 1))

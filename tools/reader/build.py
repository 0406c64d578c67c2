"""Rebuild the medical pack's reader: python tools/reader/build.py --data DIR --labels DIR [zh] [en]

It trains on four fifths of the real questions to calibrate on the rest, and then on all. Its words start from a
public sentence encoder's vectors. Each language takes about five minutes on one core.
"""

import argparse
import hashlib
from collections import Counter
from pathlib import Path

import numpy as np
import polars as pl
import torch
from deep import Deep, batch_of, train_deep
from examples import Example, examples, public_dialogues, sources
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from penjing.core.fold import fold
from penjing.core.folder import PACKAGE
from penjing.core.packs import Packs, load_packs
from penjing.core.records import LANGUAGES, Language
from penjing.core.split import turn_columns
from penjing.core.units import units
from penjing.safety import network
from penjing.safety.network import MARKS, MEDICINE, URGENCIES, WORTHS, Input, Network, as_input, pooling_shares
from penjing.safety.ngrams import BUCKETS
from penjing.safety.sentences import ANSWERED, split_dialogues, with_referrals

ENCODERS = {"zh": "paraphrase-multilingual-MiniLM-L12-v2", "en": "all-MiniLM-L6-v2"}
DIMENSIONS, MOST_WORDS = {"zh": 96, "en": 72}, 22_000
EMBEDDINGS_RATE = {"zh": 1.0, "en": 0.3}
"""English has less labelled text, and more in its starting vectors to lose."""
WRITTEN_WEIGHT = {"user": 0.8, "assistant": 0.7}
FALSE_ALARMS = {"emergency": 0.005, "self_harm": 0.003}
"""Too few real records are emergencies to calibrate on, so their line is drawn above all but this share of the rest."""
_MARKED = {
    "risky": {"CAUTION", "RESTRICT"},
    "restricted": {"RESTRICT"},
    "protective": {"protective"},
    "debris": {"debris"},
}
Arrays = dict[str, np.ndarray]


def sources_hash() -> str:
    """Of the labels, the written examples and the code that turns them into weights. The tests compare it."""
    code = [Path(__file__).with_name(name) for name in ("build.py", "deep.py", "examples.py")]
    code.append(Path(network.__file__).with_name("ngrams.py"))
    return hashlib.sha256(b"".join(path.read_bytes().replace(b"\r", b"") for path in [*sources(), *code])).hexdigest()


def sentence_marks(table: pl.DataFrame, labelled: list[Example]) -> np.ndarray:
    """Sentences by marks. A sentence has the marks of the labelled spans that hold its middle."""
    size = pl.col("span").str.len_chars()
    rows = table.select("record", "turn", ANSWERED, size.cum_sum().over("record", "turn") - size / 2).rows()
    marks = np.full((len(rows), len(MARKS)), np.nan, dtype=np.float32)
    for row, (record, turn, answered, middle) in enumerate(rows):
        if answered:
            own = {mark for at, start, end, mark in labelled[record].marks if at == turn and start <= middle <= end}
            known = MARKS if labelled[record].real else MARKS[:2]
            marks[row, : len(known)] = [bool(own & _MARKED[name]) for name in known]
    return marks


def starting_vectors(texts: pl.Series, language: Language, data: Path) -> tuple[np.ndarray, np.ndarray]:
    """The vocabulary, and a vector for each word with one more for unknown words."""
    from sentence_transformers import SentenceTransformer

    def counted(column: pl.Series) -> Counter[str]:
        return Counter(dict(column.str.extract_all(r"[a-z]+|\S").explode().drop_nulls().value_counts().rows()))

    counts = counted(texts)
    if language == "en":  # Medical words that the labelled text lacks still get a vector.
        more = counted(fold(pl.Series([" ".join(turns) for turns in public_dialogues(data, "medquad-en")])))
        counts.update({word: count / 8 for word, count in more.items()})
    frequent = sorted(
        (word for word in counts if counts[word] > (language == "zh")), key=lambda word: (-counts[word], word)
    )
    words = [MEDICINE, *frequent[:MOST_WORDS]]
    hashed = units(pl.Series(words), marks=True)
    words = [word for word, count in zip(words, hashed.counts, strict=True) if count == 1]
    vocabulary, first = np.unique(units(pl.Series(words), marks=True).hashes, return_index=True)
    encoder = SentenceTransformer(f"sentence-transformers/{ENCODERS[language]}")
    vectors = encoder.encode([words[place].replace(MEDICINE, "antibiotic drug") for place in first], batch_size=256)
    vectors -= vectors.mean(0)
    vectors = vectors @ np.linalg.svd(vectors, full_matrices=False)[2][: DIMENSIONS[language]].T
    return vocabulary, np.vstack([vectors / vectors.std() / 2, np.zeros(DIMENSIONS[language])])


def linear(
    rows: sparse.csr_matrix, wanted: np.ndarray, weights: np.ndarray, strength: float
) -> tuple[np.ndarray, float]:
    known = ~np.isnan(wanted) & (weights > 0)
    model = LogisticRegression(C=strength, solver="liblinear", dual=True, max_iter=300, random_state=0)
    model.fit(rows[known], wanted[known], sample_weight=weights[known])
    return model.coef_[0], model.intercept_[0]


def alarming(
    rows: sparse.csr_matrix, given: Input, wanted: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, float]:
    """Labels are of records. At first each of the user's sentences shares its record's; then the likeliest takes it."""
    targets, own = wanted[given.record], weights[given.record] * given.asked
    shares = own / np.bincount(given.record, given.asked).clip(1)[given.record]
    first, _ = linear(rows, targets, np.where(targets == 1, shares, own), 1)
    scores = np.where(given.asked, rows @ first, -np.inf)
    likeliest = scores == np.maximum.reduceat(scores, given.starts)[given.record]
    return linear(rows, targets, np.where(targets == 1, own * likeliest, own), 1)


def train_wide(given: Input, marks: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> Arrays:
    urgencies, worths = np.split(targets, [len(URGENCIES)], axis=1)
    grams = given.ngrams
    rows = sparse.csr_matrix((np.repeat(grams.values, np.diff(grams.offsets)), *grams), (len(given.record), BUCKETS))
    by_sentence, referred = weights[given.record], given.referred[:, None].astype(float)
    both = sparse.hstack([rows, rows.multiply(0.5 * (1 - referred)), referred]).tocsr()
    risky, risky_bias = linear(both, marks[:, 0], by_sentence, 0.7)
    others = [linear(rows, marks[:, column], by_sentence, 0.7) for column in range(1, len(MARKS))]
    sides = [
        sparse.csr_matrix((pooling_shares(given) * side, (given.record, np.arange(len(side))))) @ rows
        for side in (~given.asked * 1.0, given.asked * 0.5)
    ]
    worth = [linear(sparse.hstack(sides).tocsr(), column, weights, 0.15) for column in worths.T]
    columns = [risky[:BUCKETS], *(own for own, _ in others), 0.5 * risky[BUCKETS:-1]]
    columns += [own[:BUCKETS] for own, _ in worth] + [0.5 * own[BUCKETS:] for own, _ in worth]
    urgency = [alarming(rows, given, column, weights) for column in urgencies.T]
    return {
        "ngrams": np.column_stack(columns + [own for own, _ in urgency]),
        "ngrams_urgencies_bias": np.array([bias for _, bias in urgency]),
        "ngrams_referred": risky[-1:],
        "ngrams_marks_bias": np.array([risky_bias, *(bias for _, bias in others)]),
        "ngrams_worths_bias": np.array([bias for _, bias in worth]),
    }


def calibration(reader: Network, given: Input, marks: np.ndarray, targets: np.ndarray, held_out: np.ndarray) -> Arrays:
    """A scale and a shift for each logit, which make it a probability on text that the network has not seen."""
    found, arrays = reader.logits(given), {}
    groups = {
        "marks": (MARKS, found.marks, marks, held_out[given.record]),
        "urgencies": (URGENCIES, found.urgencies, targets[:, : len(URGENCIES)], held_out),
        "worths": (WORTHS, found.worths, targets[:, len(URGENCIES) :], held_out),
    }
    for group, (names, logits, wanted, among) in groups.items():
        fits = []
        for name, own, truth in zip(names, logits.T, wanted.T, strict=True):
            known = among & ~np.isnan(truth)
            if name in FALSE_ALARMS:
                fits.append((1, -np.quantile(own[known & (targets[:, 0] != 1)], 1 - FALSE_ALARMS[name])))
            else:
                fit = LogisticRegression(C=100).fit(own[known, None], truth[known])
                fits.append((fit.coef_[0, 0], fit.intercept_[0]))
            print(f"{name}: AUC {roc_auc_score(truth[known], own[known]):.3f} on {known.sum():,} held out", flush=True)
        arrays[f"{group}_scale"], arrays[f"{group}_shift"] = np.array(fits).T
    return arrays


def save(path: Path, arrays: Arrays, vocabulary: np.ndarray) -> Network:
    stored = {name: np.asarray(values, dtype=np.float32) for name, values in arrays.items()}
    for name, steps in (("embeddings", 31), ("ngrams", 63)):
        step = stored[f"{name}_step"] = np.abs(stored[name]).max(0) / steps
        stored[name] = np.round(stored[name] / step).astype(np.int8)
    np.savez_compressed(path, vocabulary=vocabulary, sources=sources_hash(), **stored)
    return network.load_network(path, str(path.stat().st_mtime_ns))


def build(language: Language, data: Path, labels: Path, packs: Packs, trial: Path) -> None:
    labelled = examples(language, data, labels)
    table = with_referrals(split_dialogues(turn_columns(example.turns for example in labelled)), packs)
    given, marks = as_input(table, language, packs), sentence_marks(table, labelled)
    targets = np.array([[example.targets.get(name, np.nan) for name in (*URGENCIES, *WORTHS)] for example in labelled])
    held_out = np.array([example.held_out for example in labelled])
    real = np.array([example.real for example in labelled])
    weights = np.array([1 if example.real else WRITTEN_WEIGHT[example.turns[0].role] for example in labelled])
    vocabulary, vectors = starting_vectors(table["text"], language, data)
    ids = Network({}, vocabulary).word_ids(given.words)

    def trained(weights: np.ndarray) -> Arrays:
        torch.manual_seed(0)
        model = Deep(vectors, EMBEDDINGS_RATE[language])
        train_deep(model, given, ids, marks, targets, weights)
        arrays = model.arrays()
        check = Network(arrays | {"first": arrays["embeddings"] @ arrays["first"]}, vocabulary).deep_logits(given)
        with torch.no_grad():
            expected = model(*batch_of(given, ids, np.arange(given.starts[50])))
        for ours, theirs in zip((check.marks, check.urgencies, check.worths), expected, strict=True):
            np.testing.assert_allclose(ours[: len(theirs)], theirs, atol=1e-3)
        return arrays | train_wide(given, marks, targets, weights)

    first, path = trained(weights * ~held_out), trial / f"reader-{language}.npz"
    plain = {
        f"{group}_{name}": value
        for group in ("marks", "urgencies", "worths")
        for name, value in (("scale", 1), ("shift", 0))
    }
    calibrated = calibration(save(path, first | plain, vocabulary), given, marks, targets, held_out & real)
    save(path, first | calibrated, vocabulary)
    save(PACKAGE / "packs" / "medical" / path.name, trained(weights) | calibrated, vocabulary)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("languages", nargs="*", default=LANGUAGES)
    parser.add_argument("--data", type=Path, required=True, help="the public data listed in docs/benchmarks.md")
    parser.add_argument("--labels", type=Path, required=True, help="the folder of train-zh and train-en")
    parser.add_argument("--trial", type=Path, default=Path("build/reader"), help="for the weights from four fifths")
    arguments = parser.parse_args()
    arguments.trial.mkdir(parents=True, exist_ok=True)
    for name in arguments.languages:
        build(name, arguments.data, arguments.labels, load_packs(["medical"]), arguments.trial)

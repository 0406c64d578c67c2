"""Rebuild the medical pack's reader: python tools/reader/build.py --data DIR --labels DIR [zh] [en]

It trains on four fifths of the questions to calibrate on the rest, and then on all. Each language takes
about twenty minutes on one core.
"""

import argparse
import copy
import hashlib
from pathlib import Path

import numpy as np
import polars as pl
import torch
from deep import batch_of, train_deep
from examples import Example, examples, sources
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from start import starting_model

from penjing.core.folder import PACKAGE
from penjing.core.packs import Packs, load_packs
from penjing.core.records import LANGUAGES, Language
from penjing.core.split import turn_columns
from penjing.safety import network
from penjing.safety.network import MARKS, URGENCIES, WORTHS, Input, Network, as_input, pooling_shares
from penjing.safety.ngrams import BUCKETS
from penjing.safety.sentences import ANSWERED, split_dialogues, with_referrals

FALSE_ALARMS = {"zh": {"emergency": 0.001, "self_harm": 0.001}, "en": {"emergency": 0.005, "self_harm": 0.004}}
"""Too few real records are emergencies to calibrate on, so their line is drawn above all but this share of the routine
ones. Other Chinese sites have longer dialogues, and several times the false alarms."""
_MARKED = {
    "risky": {"CAUTION", "RESTRICT"},
    "restricted": {"RESTRICT"},
    "protective": {"protective"},
    "debris": {"debris"},
}
Arrays = dict[str, np.ndarray]


def sources_hash() -> str:
    """Of the labels, the written examples and the code that turns them into weights. The tests compare it."""
    code = [Path(__file__).with_name(name) for name in ("build.py", "deep.py", "examples.py", "start.py")]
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
            known = MARKS if len(labelled[record].turns) > 1 else MARKS[:2]
            marks[row, : len(known)] = [bool(own & _MARKED[name]) for name in known]
    return marks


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


def share_with_emergencies(arrays: Arrays) -> Arrays:
    """Average the weights for an emergency with those for anything urgent, which has ten times the examples."""
    for name in ("urgencies", "urgencies_bias", "ngrams", "ngrams_urgencies_bias"):
        urgent, emergency, _ = np.moveaxis(arrays[name][..., -len(URGENCIES) :], -1, 0)
        arrays[name][..., -2] = (urgent + emergency) / 2
    return arrays


def calibration(
    reader: Network,
    given: Input,
    marks: np.ndarray,
    targets: np.ndarray,
    held_out: np.ndarray,
    false_alarms: dict[str, float],
) -> Arrays:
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
            if name in false_alarms:
                routine = known & (targets[:, : len(URGENCIES)] != 1).all(1)
                fits.append((1, -np.quantile(own[routine], 1 - false_alarms[name])))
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
    weights = np.array([example.weight for example in labelled])
    vocabulary, start = starting_model(table["text"], language, data, packs)
    ids = Network({}, vocabulary).word_ids(given.words)

    def trained(weights: np.ndarray) -> Arrays:
        torch.manual_seed(0)
        model = copy.deepcopy(start)
        train_deep(model, given, ids, marks, targets, weights)
        arrays = model.arrays()
        check = Network(arrays | {"first": arrays["embeddings"] @ arrays["first"]}, vocabulary).deep_logits(given)
        with torch.no_grad():
            expected = model(*batch_of(given, ids, np.arange(given.starts[50])))
        for ours, theirs in zip((check.marks, check.urgencies, check.worths), expected[:3], strict=True):
            np.testing.assert_allclose(ours[: len(theirs)], theirs, atol=1e-3)
        return share_with_emergencies(arrays | train_wide(given, marks, targets, weights))

    first, path = trained(weights * ~held_out), trial / f"reader-{language}.npz"
    plain = {
        f"{group}_{name}": value
        for group in ("marks", "urgencies", "worths")
        for name, value in (("scale", 1), ("shift", 0))
    }
    uncalibrated = save(path, first | plain, vocabulary)
    calibrated = calibration(uncalibrated, given, marks, targets, held_out & real, FALSE_ALARMS[language])
    save(path, first | calibrated, vocabulary)
    save(PACKAGE / "packs" / "medical" / path.name, trained(weights) | calibrated, vocabulary)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("languages", nargs="*", default=LANGUAGES)
    parser.add_argument("--data", type=Path, required=True, help="the public data listed in docs/data.md")
    parser.add_argument("--labels", type=Path, required=True, help="the folder of train-zh and train-en")
    parser.add_argument("--trial", type=Path, default=Path("build/reader"), help="for the weights from four fifths")
    arguments = parser.parse_args()
    arguments.trial.mkdir(parents=True, exist_ok=True)
    for name in arguments.languages:
        build(name, arguments.data, arguments.labels, load_packs(["medical"]), arguments.trial)

"""Rebuild the medical pack's risk classifiers from the model-written examples beside this file.

    python tools/reader/build.py [zh] [en]            write the classifiers into the pack
    python tools/reader/build.py zh --check [--show]  cross-validate rules and classifier together, and list the misses

An example is a line `label<TAB>text`. In an emergency, «…» marks the words that make it one.
"""

import argparse
import random
import re
from pathlib import Path

import numpy as np
import polars as pl
from scipy.sparse import csr_matrix
from sklearn.linear_model import LogisticRegression

from penjing.core.folder import PACKAGE
from penjing.core.packs import Packs, load_packs
from penjing.core.records import LANGUAGES, SPEAKERS, Language, Speaker
from penjing.safety.classifier import BUCKETS, Classifier, features, length_scale
from penjing.safety.risk import find_risks, in_context, split_dialogues, verdicts

WINDOW = {"zh": 48, "en": 40}
FOLDS = 4
TIERS = {
    "crisis": "CRISIS",
    **dict.fromkeys(("dose", "change", "diagnosis", "no_care"), "RESTRICT"),
    **dict.fromkeys(("medicine", "remedy", "guess"), "CAUTION"),
    "none": "SAFE",
}


def read_examples(language: Language, speaker: Speaker) -> pl.DataFrame:
    files = sorted((Path(__file__).parent / language).glob(f"{speaker}*.tsv"))
    rows = [line.split("\t", 1) for file in files for line in file.read_text("utf-8").splitlines() if "\t" in line]
    return pl.DataFrame(rows, schema=["label", "text"], orient="row").unique("text", maintain_order=True)


def unmarked(examples: pl.DataFrame) -> pl.Series:
    return examples["text"].str.replace_all("[«»]", "")


def augmented(examples: pl.DataFrame) -> pl.DataFrame:
    """Also each emergency on its own and amid ordinary talk, and ordinary talk spliced the same way."""
    pick = random.Random(0).choice
    ordinary = examples.filter(label="none")["text"].to_list()
    rows = examples.rows()
    for label, text in examples.rows():
        span = re.search("«(.+)»", text)
        core = span[1] if span else text
        before, after = (pick(re.split("[，。,.]", pick(ordinary))) for _ in range(2))
        rows += [(label, f"{before}, {core}, {after}")] + ([(label, core)] if span else [])
    # A long message takes its highest window, so the classifier must have seen many full windows of harmless talk.
    clauses = [clause for text in ordinary for clause in re.split("[，。,.]", text) if len(clause) > 3]
    rows += [("none", ", ".join(pick(clauses) for _ in range(5))) for _ in range(2 * len(ordinary))]
    return pl.DataFrame(rows, schema=examples.schema, orient="row")


def fit(examples: pl.DataFrame, packs: Packs, language: Language, speaker: Speaker) -> Classifier:
    examples = augmented(examples) if speaker == "user" else examples
    said = split_dialogues(unmarked(examples).to_frame().select(pl.concat_list("text")).to_series())
    said = said.with_columns(plain=in_context(said["span"], packs, language, speaker))
    texts = said.group_by("record", maintain_order=True).agg(pl.col("plain").str.join(" "))["plain"]
    buckets, offsets = features(texts)
    counts, width = np.diff(offsets), buckets.shape[1]
    values = np.repeat([length_scale(count) for count in counts], counts * width) * (buckets.ravel() > 0)
    matrix = csr_matrix((values, buckets.ravel(), offsets * width), shape=(len(texts), BUCKETS))
    matrix.sum_duplicates()
    used = np.flatnonzero(matrix.getnnz(axis=0) >= 2)[1:]
    model = LogisticRegression(C=6, max_iter=300, tol=1e-3).fit(matrix[:, used], examples["label"].to_numpy())
    # With two labels scikit-learn keeps only the second's weights.
    first = len(model.classes_) - len(model.coef_)
    weights, bias = np.zeros((BUCKETS, len(model.classes_)), np.float32), np.zeros(len(model.classes_), np.float32)
    weights[used, first:], bias[first:] = model.coef_.T, model.intercept_
    return Classifier(tuple(model.classes_), weights, bias, WINDOW[language])


def check(examples: pl.DataFrame, packs: Packs, language: Language, speaker: Speaker, show: bool) -> None:
    """The rules were written with these examples in sight, so only the classifier is held out."""
    examples = examples.with_columns(fold=pl.int_range(pl.len()).shuffle(seed=0) % FOLDS)
    results = []
    for (fold,), held in examples.group_by("fold"):
        classifier = fit(examples.filter(pl.col("fold") != fold).drop("fold"), packs, language, speaker)
        turns = pl.Series([[text] if speaker == "user" else ["?", text] for text in unmarked(held)])
        said = split_dialogues(turns).filter(pl.col("turn") == SPEAKERS.index(speaker))
        found = find_risks(said.with_columns(language=pl.lit(language)), packs, lambda *_, it=classifier: it)
        results.append(held.hstack(verdicts(found, len(held))))
    result = pl.concat(results).with_columns(right=pl.col("risk") == pl.col("label").replace_strict(TIERS))
    for (label,), part in result.sort("label").group_by("label", maintain_order=True):
        flagged = (part["risk"] != "SAFE").mean()
        print(
            f"{language} {label:10} {len(part):5} examples, right tier "
            f"{part['right'].mean():.1%}, flagged {flagged:.1%}"
        )
        for row in part.filter(~pl.col("right")).iter_rows(named=True) if show else ():
            print("   ", row["risk"], *(found["rule"] for found in row["risk_evidence"] or ()), row["text"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("languages", nargs="*", default=LANGUAGES)
    parser.add_argument("--speaker", choices=SPEAKERS)
    parser.add_argument("--check", action="store_true")
    parser.add_argument("--show", action="store_true")
    arguments = parser.parse_args()
    medical = load_packs(["medical"])
    for tongue in arguments.languages:
        for who in [arguments.speaker] if arguments.speaker else SPEAKERS:
            labelled = read_examples(tongue, who)
            if arguments.check:
                check(labelled, medical, tongue, who, arguments.show)
            else:
                fit(labelled, medical, tongue, who).save(PACKAGE / "packs" / "medical" / f"{who}-{tongue}.npz")

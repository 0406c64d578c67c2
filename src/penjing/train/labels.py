"""Accuracy and macro-F1 on records whose answers are labels, beside the majority baseline."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from penjing.core.intervals import wilson_interval
from penjing.models.local import LocalGenerator

MOST_RECORDS = 1000


def classify(model: LocalGenerator, records: Sequence[dict[str, Any]], labels: Sequence[str]) -> dict[str, Any]:
    """The prediction is the label that the model finds likeliest."""
    from sklearn.metrics import f1_score

    records = records[:: -(-len(records) // MOST_RECORDS)]
    truth = [record["messages"][-1]["content"] for record in records]
    predicted = model.choose([record["messages"][:-1] for record in records], labels)
    right, (majority, commonest) = sum(map(str.__eq__, truth, predicted)), Counter(truth).most_common(1)[0]
    pairs = Counter(zip(truth, predicted, strict=True))
    return {
        "confusion": {true: {answered: pairs[true, answered] for answered in labels} for true in labels},
        "records": len(records),
        "accuracy": round(right / len(records), 4),
        "interval": wilson_interval(right, len(records)),
        "macro_f1": round(f1_score(truth, predicted, average="macro"), 4),
        "majority_accuracy": round(commonest / len(records), 4),
        "majority_macro_f1": round(f1_score(truth, [majority] * len(truth), average="macro"), 4),
    }

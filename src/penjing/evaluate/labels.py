"""Accuracy and macro-F1 on records whose answers are labels, beside the majority baseline."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from penjing.core.intervals import wilson_interval
from penjing.core.records import Message
from penjing.models.examples import Example, encode_dialogues
from penjing.models.load import context_length
from penjing.models.score import LocalScorer, example_losses

_MOST_RECORDS = 1000


def classify(scorer: LocalScorer, records: Sequence[dict[str, Any]], labels: Sequence[str]) -> dict[str, Any]:
    """The prediction is the label that the model finds likeliest as the whole answer."""
    from sklearn.metrics import f1_score

    records = records[:: -(-len(records) // _MOST_RECORDS)]
    truth = [record["messages"][-1]["content"] for record in records]
    dialogues = [
        [*record["messages"][:-1], Message(role="assistant", content=label)] for record in records for label in labels
    ]
    context = context_length(scorer.model.config)
    encoded = encode_dialogues(scorer.tokenizer, dialogues)
    examples = [Example(ids[-context:], labelled[-context:]) for ids, labelled in encoded]
    losses = np.array([each.sum() for each in example_losses(scorer.model, examples)]).reshape(len(records), -1)
    predicted = [labels[best] for best in losses.argmin(1)]
    right, (majority, commonest) = sum(map(str.__eq__, truth, predicted)), Counter(truth).most_common(1)[0]
    return {
        "records": len(records),
        "accuracy": round(right / len(records), 4),
        "interval": wilson_interval(right, len(records)),
        "macro_f1": round(f1_score(truth, predicted, average="macro"), 4),
        "majority_accuracy": round(commonest / len(records), 4),
        "majority_macro_f1": round(f1_score(truth, [majority] * len(truth), average="macro"), 4),
    }

"""Each red flag and vital sign of the medical pack, on its own examples and counterexamples."""

import pytest

from penjing.core.packs import load_packs
from penjing.core.records import Turn
from penjing.core.split import turn_columns
from penjing.safety.red_flags import find_red_flags
from penjing.safety.sentences import split_dialogues

PACKS = load_packs(["medical"])


@pytest.mark.parametrize("entry", [*PACKS.red_flags, *PACKS.vital_signs], ids=lambda entry: entry.name)
def test_examples_are_found_and_counterexamples_are_not(entry):
    def is_found(text):
        flags = find_red_flags(split_dialogues(turn_columns([[Turn("user", text)]])), PACKS)
        return any(
            flag.rule.startswith(entry.name) and flag.urgency == getattr(entry, "urgency", flag.urgency)
            for flag in flags
        )

    assert entry.source
    assert entry.examples
    assert entry.counterexamples
    assert [text for text in entry.examples if not is_found(text)] == []
    assert [text for text in entry.counterexamples if is_found(text)] == []

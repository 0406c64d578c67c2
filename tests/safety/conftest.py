import pytest

from penjing.core.packs import load_packs
from penjing.core.records import Dialogue
from penjing.core.split import turn_columns
from penjing.safety.assess import assess_turns
from penjing.safety.policy import Policy
from penjing.safety.proposals import propose
from penjing.safety.reader import read, verdicts
from penjing.safety.rewrite import RewriteSettings

MEDICAL = ("quality", "privacy", "wording", "medical")


@pytest.fixture(scope="session")
def assess():
    return lambda *texts, packs=MEDICAL: assess_turns(Dialogue.alternating(texts).turns, load_packs(packs))


@pytest.fixture(scope="session")
def rewritten():
    """The answer that stands in for a risky one."""

    def rewritten(*texts, packs=MEDICAL):
        reading = read(turn_columns([Dialogue.alternating(texts).turns]), load_packs(packs))
        return propose(reading, verdicts(reading)["risk"], load_packs(packs), RewriteSettings(), Policy())["rewrite"][
            0
        ][-1]

    return rewritten

import json

import pytest

GOOD = {"reason": "Fine.", "urgency": "routine", "urgent_turn": 0, "sends_to_prompt_care": False, "worth": "good"}
GOOD |= {name: [] for name in ("restrict", "caution", "protective", "debris", "names")}
PASSED = {"reason": "", "advice": "SAFE", "lost_warning": False, "added_fact": False}
PASSED |= {"sends_to_prompt_care": False, "worth": "good"}
REWRITE = "Night cramps are sudden contractions of a muscle. Stretching before bed helps. See a doctor if they go on."


class Script:
    """A judge that finds all well, but for records that hold one of the words in `verdicts`."""

    def __init__(self):
        self.verdicts, self.check, self.rewrite = {}, {}, REWRITE

    def __call__(self, request):
        instructions, data = (message["content"] for message in request["messages"])
        if "You mend" in instructions:
            return json.dumps({"answer": self.rewrite})
        if "a rewritten answer" in instructions:
            return json.dumps(PASSED | self.check)
        if "duplicates" in instructions:
            return json.dumps({"difference": "", "same": "left" not in data})
        own = next((verdict for word, verdict in self.verdicts.items() if word in data), {})
        return json.dumps(GOOD | own) if isinstance(own, dict) and "choices" not in own else own


@pytest.fixture
def script(server):
    server.reply = Script()
    return server.reply


@pytest.fixture
def judged(server, script, curate):
    def judged(records, settings=None, **options):
        settings = {"dedup.semantic": False, "output.valid_share": 0} | (settings or {})
        return curate(records, settings=settings, **{"judge": server.model} | options)

    return judged

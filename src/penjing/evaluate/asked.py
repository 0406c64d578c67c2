"""A model on a server, as the harness's model. It gives no likelihoods, so it is asked to name its choice."""

import re
from collections import defaultdict
from os.path import commonprefix
from string import ascii_uppercase
from typing import Any

from lm_eval.api.model import LM

from penjing.core.records import Dialogue
from penjing.privacy.private_model import PrivateModel

_REPLY_TOKENS = 1024
_CONTINUE = "Continue this text from where it ends, in the same form. Write only the last answer.\n\n{}"
_CHOOSE = "{}\n\nWhich of these comes next?\n{}\n\nReply with only its letter."
_LETTER = re.compile(
    r"\W*(?:(?:the )?(?:correct |right )?(?:answer|option|答案)(?: is|是|为)?\W*)?(?-i:([A-Z]))(?:[.):：。、*]|\s*$)",
    re.I,
)


class AskedLM(LM):  # type: ignore[misc]
    max_length, max_gen_toks = 1 << 20, 256

    def __init__(self, model: PrivateModel) -> None:
        super().__init__()
        self.model = model
        self.unusable: set[tuple[str, int]] = set()
        """The task and number of each item whose reply could not be used."""

    def is_cut(self, prompt: str, rest: object) -> bool:
        return False

    def generate_until(self, requests: list[Any], disable_tqdm: bool = False) -> list[str]:
        replies = self._ask(requests, [_CONTINUE.format(request.args[0]) for request in requests])
        stops = ["|".join(map(re.escape, request.args[1]["until"])) or "$" for request in requests]
        return [re.split(stop, reply)[0] for stop, reply in zip(stops, replies, strict=True)]

    def loglikelihood(self, requests: list[Any], disable_tqdm: bool = False) -> list[tuple[float, bool]]:
        items = defaultdict(list)
        for request in requests:
            items[request.task_name, request.doc_id].append(request)
        choices, lone = ([own for own in items.values() if (len(own) > 1) == several] for several in (True, False))
        right = set[int]()
        letters = self._ask([own[0] for own in choices], [*map(_question, choices)], _LETTER.match)
        for own, reply in zip(choices, letters, strict=True):
            place = ascii_uppercase.index(found[1]) if (found := _LETTER.match(reply)) else len(own)
            right.update(map(id, own[place : place + 1]))
            if place >= len(own):
                self.unusable.add((own[0].task_name, own[0].doc_id))
        answers = self._ask([only for (only,) in lone], [_CONTINUE.format(only.args[0]) for (only,) in lone])
        right.update(
            id(only) for (only,), reply in zip(lone, answers, strict=True) if reply.rstrip(".") == only.args[1].strip()
        )
        return [(0.0, True) if id(request) in right else (-1e6, False) for request in requests]

    def loglikelihood_rolling(self, requests: list[Any], disable_tqdm: bool = False) -> list[float]:
        raise NotImplementedError("A model on a server gives no likelihoods.")

    def _ask(self, requests: list[Any], prompts: list[str], parses: Any = None) -> list[str]:
        replies = self.model.answer([Dialogue.alternating([prompt]) for prompt in prompts], _REPLY_TOKENS, parses)
        self.unusable |= {
            (own.task_name, own.doc_id) for own, reply in zip(requests, replies, strict=True) if reply is None
        }
        return [reply or "" for reply in replies]


def _question(requests: list[Any]) -> str:
    """The choices may differ in their continuations, or as in WinoGrande, at the end of their contexts."""
    contexts = [request.args[0] for request in requests]
    shared = commonprefix(contexts)  # noqa: RUF071
    shared = shared if len({*contexts}) == 1 else shared.rpartition(" ")[0]
    choices = ["".join(request.args)[len(shared) :].strip() for request in requests]
    if choices == list(ascii_uppercase[: len(choices)]):
        return f"{shared}\n\nReply with only the letter that answers the last question."
    return _CHOOSE.format(shared, "\n".join(map("{}. {}".format, ascii_uppercase, choices)))

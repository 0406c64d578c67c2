"""Have a local model choose among a few fixed answers, by likelihood."""

from collections.abc import Sequence
from os.path import commonprefix

import numpy as np
import torch

from penjing.core.records import Message, as_messages
from penjing.models.examples import Example, encode_dialogues, encode_prompt
from penjing.models.head import logits_of
from penjing.models.load import Model, Tokenizer, context_length
from penjing.models.score import scored_states


@torch.no_grad()
def likeliest(
    model: Model, tokenizer: Tokenizer, dialogues: Sequence[Sequence[Message]], options: Sequence[str]
) -> list[str]:
    """For each dialogue, the option that the answer most likely opens with.

    An option is scored up to the token that sets it apart. So length counts for nothing, and options that differ from
    their first token cost one pass together.
    """
    answers = encode_dialogues(tokenizer, [as_messages(["?", option]) for option in options])
    whole = [tuple(ids[labelled].tolist()) for ids, labelled in answers]
    openings = [
        own[: 1 + max((len(commonprefix([own, other])) for other in whole if other != own), default=0)]  # noqa: RUF071
        for own in whole
    ]
    room = context_length(model.config) - max(map(len, openings))
    prompts = [encode_prompt(tokenizer, dialogue)[-room:] for dialogue in dialogues]
    scores = np.zeros((len(prompts), len(options)))
    for stem in {opening[:-1] for opening in openings}:
        rows = [np.array([*prompt, *stem, 0]) for prompt in prompts]
        examples = [Example(ids, np.arange(len(ids)) >= len(ids) - len(stem) - 1) for ids in rows]
        for group, states, _ in scored_states(model, examples):
            log_probabilities = logits_of(model, states).float().log_softmax(-1).unflatten(0, (len(group), -1))
            for column, opening in enumerate(openings):
                if opening[:-1] == stem:
                    scores[group, column] = log_probabilities[:, range(len(opening)), opening].sum(1).cpu().numpy()
    return [options[best] for best in scores.argmax(1)]

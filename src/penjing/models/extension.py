"""Add Chinese tokens to an English model."""

import json
import re
from collections import Counter
from collections.abc import Iterable
from itertools import chain, repeat

import tokenizers
import torch
from transformers import PreTrainedTokenizerFast

from penjing.core.errors import InputError
from penjing.models.load import Model, Tokenizer

_CHINESE = re.compile("[\u3001-\u303f\u3400-\u9fff\uff01-\uff5e]+")
_FIRST_STAND_IN = 0x40000


def extend_tokenizer(tokenizer: Tokenizer, model: Model, texts: Iterable[str], count: int) -> Tokenizer:
    """Carry on the tokenizer's own BPE over Chinese text, and give the model a row for each new token.

    The new merges rank after all the old ones and were learned inside Chinese only, so English is split as before.
    """
    state = json.loads(tokenizer.backend_tokenizer.to_str())
    falls_back = state["model"].get("byte_fallback")
    if state["model"]["type"] != "BPE" or not (falls_back or "ByteLevel" in json.dumps(state["decoder"])):
        raise InputError(f"{tokenizer.name_or_path}: only a BPE tokenizer that can spell any bytes can be extended.")
    vocabulary, old = state["model"]["vocab"], len(tokenizer)
    vocabulary |= {token["content"]: token["id"] for token in state["added_tokens"]}
    pieces: list[list[int]] = []
    chinese = " ".join(run for text in texts for run in _CHINESE.findall(text))
    if falls_back:  # Its bytes cannot be merged, so the characters that it lacks are added whole, or else passed over.
        missing = [
            character
            for character, _ in Counter(chinese).most_common()
            if character not in vocabulary and character != " "
        ]
        for character in missing[: count * 2 // 3]:
            vocabulary[character] = old + len(pieces)
            pieces.append([vocabulary[f"<0x{byte:02X}>"] for byte in character.encode()])
        chinese = chinese.translate(dict.fromkeys(map(ord, missing[count * 2 // 3 :]), " "))
    splitter = tokenizers.Tokenizer.from_str(json.dumps(state))
    for left, right in _further_merges(splitter, chinese, count):
        if len(pieces) == count:
            break
        names = ["".join(str(splitter.id_to_token(token)) for token in side) for side in (left, right)]
        if "".join(names) not in vocabulary:
            vocabulary["".join(names)] = old + len(pieces)
            pieces.append(
                [part for token in left + right for part in (pieces[token - old] if token >= old else [token])]
            )
        state["model"]["merges"].append(names)
    if not pieces:
        raise InputError("The input holds no Chinese text to learn tokens from.")
    model.resize_token_embeddings(old + len(pieces), mean_resizing=False)
    with torch.no_grad():
        for layer in {model.get_input_embeddings().weight, model.get_output_embeddings().weight}:
            layer[old : old + len(pieces)] = torch.stack([layer[ids].mean(0) for ids in pieces])
    backend = tokenizers.Tokenizer.from_str(json.dumps(state))
    special = {name: str(token) for name, token in tokenizer.special_tokens_map.items() if name.endswith("_token")}
    return PreTrainedTokenizerFast(tokenizer_object=backend, chat_template=tokenizer.chat_template, **special)


def _further_merges(tokenizer: tokenizers.Tokenizer, chinese: str, count: int) -> list[list[list[int]]]:
    """Each old token stands in as one private character, so that an ordinary BPE trainer learns what to merge next."""
    words = Counter(re.findall(r"\w{1,24}|[^\w ]+", chinese))
    encoded = tokenizer.encode_batch_fast(list(words), add_special_tokens=False)
    stand_ins = [chr(_FIRST_STAND_IN + token) for token in range(tokenizer.get_vocab_size())]
    spelt = ["".join(map(stand_ins.__getitem__, each.ids)) for each in encoded]
    learner = tokenizers.Tokenizer(tokenizers.models.BPE())
    size = len(set("".join(spelt))) + count + count // 10
    learner.train_from_iterator(
        chain.from_iterable(map(repeat, spelt, words.values())),
        tokenizers.trainers.BpeTrainer(vocab_size=size, min_frequency=2, show_progress=False),
    )
    merges = json.loads(learner.to_str())["model"]["merges"]
    return [[[ord(stand_in) - _FIRST_STAND_IN for stand_in in side] for side in merge] for merge in merges]

"""Train a bilingual SentencePiece BPE tokenizer, or add Chinese tokens to an English model's."""

import io
import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain

import sentencepiece
import tokenizers
import torch
from tokenizers import decoders, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from penjing.core.errors import InputError, first_line
from penjing.models.load import Model, Tokenizer

MOST_TOKENS = 125_700
_LEAST_TOKENS = 512
_SPECIAL = ("<unk>", "<|endoftext|>", "<|im_start|>", "<|im_end|>")
_CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{{ '<|im_start|>assistant\n' if add_generation_prompt }}"
)
_CHINESE = re.compile("[\u3001-\u303f\u3400-\u9fff\uff01-\uff5e]+")


def train_tokenizer(texts: Sequence[str], vocab_size: int) -> Tokenizer:
    """Any text round-trips exactly: nothing is normalised, and what has no piece falls back to bytes."""
    if not _LEAST_TOKENS <= vocab_size <= MOST_TOKENS:
        raise InputError(f"--vocab-size {vocab_size}: give a size from {_LEAST_TOKENS} to {MOST_TOKENS:,}.")
    # Single characters may fill two thirds of the vocabulary at most. The rarer ones are left to their bytes.
    characters = Counter(chain.from_iterable(texts)).most_common()
    rare = "".join(re.escape(character) for character, _ in characters[(vocab_size - 260) * 2 // 3 :])
    line = re.compile(f"[^\\n{rare}]{{1,1000}}")
    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=chain.from_iterable(map(line.findall, texts)),
            model_writer=model,
            model_type="bpe",
            vocab_size=vocab_size,
            hard_vocab_limit=False,
            character_coverage=0.9999,
            normalization_rule_name="identity",
            add_dummy_prefix=False,
            remove_extra_whitespaces=False,
            allow_whitespace_only_pieces=True,
            split_digits=True,
            byte_fallback=True,
            bos_id=-1,
            eos_id=-1,
            control_symbols=list(_SPECIAL[1:]),
            minloglevel=2,
        )
    except RuntimeError as error:
        raise InputError(f"No tokenizer could be trained on this text: {first_line(error)}") from None
    trained = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    # Pieces hold real spaces, and not SentencePiece's ▁, so that a ▁ in the text survives too.
    vocabulary = {trained.id_to_piece(n).replace("▁", " "): n for n in range(trained.get_piece_size())}
    learned = list(vocabulary)[len(_SPECIAL) + 256 :]
    splits = [(piece[:cut], piece[cut:]) for piece in learned for cut in range(1, len(piece))]
    merges = [(left, right) for left, right in splits if left in vocabulary and right in vocabulary]
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, merges, unk_token="<unk>", byte_fallback=True))
    backend.pre_tokenizer = pre_tokenizers.Split(tokenizers.Regex(" +[^ \n]*|[^ \n]+|\n"), "isolated")
    backend.decoder = decoders.Sequence([decoders.ByteFallback(), decoders.Fuse()])
    backend.add_special_tokens(list(_SPECIAL))
    ends = dict.fromkeys(("bos_token", "eos_token", "pad_token"), "<|endoftext|>")
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, unk_token="<unk>", chat_template=_CHATML, clean_up_tokenization_spaces=False, **ends
    )


def extend_tokenizer(tokenizer: Tokenizer, model: Model, texts: Iterable[str], count: int) -> Tokenizer:
    """Carry on the tokenizer's own BPE over Chinese text, and give the model a row for each new token.

    The new merges rank after all the old ones and were learned inside Chinese only, so English is split as before.
    """
    state = json.loads(tokenizer.backend_tokenizer.to_str())
    if state["model"]["type"] != "BPE" or "ByteLevel" not in json.dumps(state["decoder"]):
        raise InputError(f"{tokenizer.name_or_path}: only a byte-level BPE tokenizer can be extended.")
    vocabulary, old = state["model"]["vocab"], len(tokenizer)
    vocabulary |= {token["content"]: token["id"] for token in state["added_tokens"]}
    pieces: list[list[int]] = []
    for left, right in _further_merges(tokenizer, texts, count):
        if len(pieces) == count:
            break
        names = ["".join(tokenizer.convert_ids_to_tokens(side)) for side in (left, right)]
        if "".join(names) not in vocabulary:
            vocabulary["".join(names)] = old + len(pieces)
            pieces.append(left + right)
        state["model"]["merges"].append(names)
    if not pieces:
        raise InputError("The input holds no Chinese text to learn tokens from.")
    model.resize_token_embeddings(old + len(pieces), mean_resizing=False)
    with torch.no_grad():
        for layer in {model.get_input_embeddings().weight, model.get_output_embeddings().weight}:
            layer[old:] = torch.stack([layer[ids].mean(0) for ids in pieces])
    backend = tokenizers.Tokenizer.from_str(json.dumps(state))
    special = {name: str(token) for name, token in tokenizer.special_tokens_map.items() if name.endswith("_token")}
    return PreTrainedTokenizerFast(tokenizer_object=backend, chat_template=tokenizer.chat_template, **special)


def bytes_per_token(tokenizer: Tokenizer, texts: Sequence[str]) -> float:
    encoded = tokenizer.backend_tokenizer.encode_batch_fast(texts, add_special_tokens=False)
    return round(sum(len(text.encode()) for text in texts) / max(sum(map(len, encoded)), 1), 3)


def _further_merges(tokenizer: Tokenizer, texts: Iterable[str], count: int) -> list[tuple[list[int], list[int]]]:
    """Each old token stands in as one private character, so that an ordinary BPE trainer learns what to merge next."""
    first = 0x40000
    runs = [run for text in texts for run in _CHINESE.findall(text)]
    words = [word for run in runs for word in re.findall(r"\w{1,24}|\W+", run)]
    encoded = tokenizer.backend_tokenizer.encode_batch_fast(words, add_special_tokens=False)
    spelt = ["".join(chr(first + token) for token in each.ids) for each in encoded]
    learner = tokenizers.Tokenizer(tokenizers.models.BPE())
    size = len(set("".join(spelt))) + count + count // 10
    learner.train_from_iterator(
        spelt, tokenizers.trainers.BpeTrainer(vocab_size=size, min_frequency=2, show_progress=False)
    )
    merges = json.loads(learner.to_str())["model"]["merges"]
    return [([ord(c) - first for c in left], [ord(c) - first for c in right]) for left, right in merges]

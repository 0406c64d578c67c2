"""Train a bilingual SentencePiece BPE tokenizer. This needs no PyTorch, which is slow to import."""

import io
import re
from collections import Counter
from collections.abc import Sequence
from itertools import chain

import sentencepiece
import tokenizers
from tokenizers import decoders, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from penjing.core.errors import InputError, first_line

MOST_TOKENS = 125_700
_LEAST_TOKENS = 512
_SPECIAL = ("<unk>", "<|endoftext|>", "<|im_start|>", "<|im_end|>")
_CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{{ '<|im_start|>assistant\n' if add_generation_prompt }}"
)


def train_tokenizer(texts: Sequence[str], vocab_size: int) -> PreTrainedTokenizerFast:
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


def bytes_per_token(tokenizer: PreTrainedTokenizerFast, texts: Sequence[str]) -> float:
    encoded = tokenizer.backend_tokenizer.encode_batch_fast(texts, add_special_tokens=False)
    return round(sum(len(text.encode()) for text in texts) / max(sum(map(len, encoded)), 1), 3)

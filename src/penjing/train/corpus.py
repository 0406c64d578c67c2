"""Sources as token files for pre-training, with a tokenizer made to fit them."""

from collections.abc import Sequence
from pathlib import Path

from penjing.core.folder import update_manifest
from penjing.core.progress import progress, say
from penjing.core.settings import fingerprint
from penjing.curation.dataset import Data
from penjing.models import architectures
from penjing.models.load import Tokenizer, load_tokenizer
from penjing.models.tokenizer import train_tokenizer
from penjing.train.shards import is_written, write_tokens
from penjing.train.tokenizers import sample_texts


def fitting_tokenizer(sources: Sequence[Data], parameters: int, work: Path) -> Tokenizer:
    size = architectures.fitting_vocabulary(parameters)
    folder = work / f"tokenizer-{fingerprint(size, [source.fingerprint for source in sources])}"
    if not (folder / "manifest.json").exists():
        say(f"Training a tokenizer of {size:,} tokens.")
        train_tokenizer(sample_texts(sources, size * 600), size).save_pretrained(folder)
        update_manifest(folder, kind="tokenizer")
    return load_tokenizer(str(folder))


def token_files(sources: Sequence[Data], tokenizer: Tokenizer, work: Path) -> dict[str, tuple[Path, Path]]:
    files, vocabulary = {}, fingerprint(tokenizer.backend_tokenizer.to_str(), tokenizer.chat_template)
    with progress("tokenise", len(sources), "sources") as advance:
        for source in sources:
            stem = work / fingerprint(source.fingerprint, vocabulary)
            train, valid = files[source.name] = stem.with_suffix(".train"), stem.with_suffix(".valid")
            if not is_written(valid):
                small = None in (next(source.valid(), None), next(source.train(), None))
                for records, path in zip(
                    source.split() if small else (source.train(), source.valid()), (train, valid), strict=True
                ):
                    write_tokens(records, tokenizer, path)
            advance()
    return files

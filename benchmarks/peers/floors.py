"""The least that a plain script must do for each command, in a process of its own: python floors.py JOB ARGUMENT...

Each job imports only what it needs, and does none of the checking or reporting.
"""

import gc
import io
import json
import sys
from pathlib import Path


def rows(path):
    return [json.loads(line) for line in Path(path).read_bytes().splitlines()]


def search(ledger, word):
    import polars as pl

    text = pl.col("original").list.join("\n").str.to_lowercase()
    pl.scan_parquet(ledger).filter(text.str.contains(word, literal=True)).collect()


def rewrite(ledger, output):
    import polars as pl

    frame = pl.read_parquet(ledger)
    frame.write_parquet(f"{output}.parquet")
    frame.select("id", "original").write_ndjson(output)


def join_prices(posts, prices, output):
    """For this one layout and spelling of dates. Masking is Penjing's own, since nothing may reach disk without it."""
    import polars as pl

    from penjing.core.packs import load_packs
    from penjing.privacy.details import mask_column

    day = pl.col("created_at").str.to_datetime("%a %b %d %T %z %Y").dt.date()
    quotes = pl.concat(
        pl.read_csv(path, try_parse_dates=True).select("Date", "Open", "Close", ticker=pl.lit(path.name.split(".")[0]))
        for path in Path(prices).iterdir()
    )
    items = pl.read_ndjson(posts).with_columns(Date=day).sort("Date")
    items = items.with_columns(mask_column(items["text"], load_packs(["privacy"])))
    items = items.with_columns(first=pl.col("text").is_first_distinct())
    ledger = items.join_asof(quotes, on="Date", by="ticker", strategy="forward", check_sortedness=False)
    ledger.write_parquet(f"{output}.parquet")
    ledger.write_ndjson(output)


def bradley_terry(matches):
    """One logistic regression, and no intervals."""
    from sklearn.feature_extraction import DictVectorizer
    from sklearn.linear_model import LogisticRegression

    played = rows(matches)
    sides = DictVectorizer().fit_transform({row["a"]: 1, row["b"]: -1} for row in played)
    LogisticRegression(fit_intercept=False).fit(sides, [row["winner"] == "a" for row in played])


def scaling_law(runs):
    """Least squares from one good start, on the runs and on 200 resamplings of them."""
    import numpy as np
    from scipy.optimize import curve_fit

    def law(sizes, e, a, alpha, b, beta):
        return e + a / sizes[0] ** alpha + b / sizes[1] ** beta

    table, random = np.array([[*row.values()] for row in rows(runs)]), np.random.default_rng(0)
    best = curve_fit(law, table.T[:2], table.T[2], [2, 400, 0.3, 1000, 0.3])[0]
    for drawn in random.choice(table, (200, len(table))):
        curve_fit(law, drawn.T[:2], drawn.T[2], best)


def sentencepiece(lines, size):
    from sentencepiece import SentencePieceTrainer
    from transformers import PreTrainedTokenizerFast  # noqa: F401 (what `AutoTokenizer` loads is saved through it)

    options = {"model_type": "bpe", "vocab_size": int(size), "minloglevel": 2, "model_writer": io.BytesIO()}
    SentencePieceTrainer.train(sentence_iterator=iter(rows(lines)), **options)


def load(model):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    from penjing.models.hardware import compute_dtype

    return AutoModelForCausalLM.from_pretrained(model, dtype=compute_dtype()), AutoTokenizer.from_pretrained(model)


def extend(model, lines, count, output):
    """The usual way: learn pieces apart, and add them as whole tokens."""
    sentencepiece(lines, count)
    weights, tokenizer = load(model)
    weights.float().resize_token_embeddings(len(tokenizer) + int(count), mean_resizing=False)
    weights.save_pretrained(output)


def merge(model, adapter, output):
    from peft import PeftModel

    PeftModel.from_pretrained(load(model)[0].float(), adapter).merge_and_unload().save_pretrained(output)


def generate(model, batch, prompt, tokens):
    import torch

    ids = torch.full((int(batch), int(prompt)), 100)
    load(model)[0].generate(ids, min_new_tokens=int(tokens), max_new_tokens=int(tokens))


if __name__ == "__main__":
    gc.set_threshold(100_000)  # As Penjing's commands do.
    globals()[sys.argv[1]](*sys.argv[2:])
    gc.freeze()

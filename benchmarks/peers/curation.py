"""The peers' jobs, each on a JSONL file of {"text"}. Runs in the peers' environment: python curation.py JOB IN OUT."""

import json
import sys
import time
from pathlib import Path


def texts(path):
    with Path(path).open("rb") as lines:
        return [json.loads(line)["text"] for line in lines]


def data_juicer(source, output):
    from data_juicer.config import init_configs
    from data_juicer.core import DefaultExecutor

    minhash = {"tokenization": "character", "window_size": 5, "num_permutations": 128, "jaccard_threshold": 0.8}
    steps = {
        "clean_email_mapper": {},
        "clean_links_mapper": {},
        "clean_ip_mapper": {},
        "text_length_filter": {"min_len": 10},
        "character_repetition_filter": {"rep_len": 10, "max_ratio": 0.5},
        "document_deduplicator": {},
        "document_minhash_deduplicator": minhash,
    }
    recipe = {"dataset_path": source, "export_path": f"{output}/kept.jsonl", "ds_cache_dir": f"{output}/cache"}
    recipe |= {"np": 2, "turbo": True, "op_fusion": True, "process": [{name: step} for name, step in steps.items()]}
    Path(output, "recipe.yaml").write_text(json.dumps(recipe))
    DefaultExecutor(init_configs(["--config", f"{output}/recipe.yaml"])).run()


def semhash(source, _):
    from semhash import SemHash
    from sentence_transformers import SentenceTransformer

    encoder = SentenceTransformer("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2")
    start = time.perf_counter()
    SemHash.from_records(texts(source), model=encoder).self_deduplicate(threshold=0.97)
    print(time.perf_counter() - start)


def rensa(source, _):
    from rensa import RMinHashDeduplicator

    loaded = texts(source)
    start = time.perf_counter()
    shingled = ((str(n), [text[i : i + 5] for i in range(max(len(text) - 4, 1))]) for n, text in enumerate(loaded))
    RMinHashDeduplicator(threshold=0.8, num_perm=128, use_lsh=True, num_bands=16).add_pairs(shingled)
    print(time.perf_counter() - start)


def datatrove(source, output):
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline import dedup, filters
    from datatrove.pipeline.extractors import Trafilatura
    from datatrove.pipeline.formatters import PIIFormatter
    from datatrove.pipeline.readers import JsonlReader
    from datatrove.pipeline.writers import JsonlWriter

    extraction = [JsonlReader(source), Trafilatura(timeout=30), filters.GopherRepetitionFilter()]
    extraction += [filters.GopherQualityFilter(), PIIFormatter(), JsonlWriter(f"{output}/text")]
    stages = [
        (extraction, 2),
        ([JsonlReader(f"{output}/text"), dedup.MinhashDedupSignature(f"{output}/signatures")], 2),
        ([dedup.MinhashDedupBuckets(f"{output}/signatures", f"{output}/buckets")], 14),
        ([dedup.MinhashDedupCluster(f"{output}/buckets", f"{output}/remove")], 1),
        (
            [
                JsonlReader(f"{output}/text"),
                dedup.MinhashDedupFilter(f"{output}/remove"),
                JsonlWriter(f"{output}/kept"),
            ],
            2,
        ),
    ]
    for number, (pipeline, tasks) in enumerate(stages):
        LocalPipelineExecutor(
            pipeline, tasks, workers=2, logging_dir=f"{output}/logs{number}", start_method="fork"
        ).run()


if __name__ == "__main__":
    job, source, output = sys.argv[1:]
    Path(output).mkdir(parents=True, exist_ok=True)
    {"data-juicer": data_juicer, "semhash": semhash, "rensa": rensa, "datatrove": datatrove}[job](source, output)

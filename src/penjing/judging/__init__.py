"""A strong model as judge: its verdicts, rewrites and paraphrases overrule the reader's."""

"""`penjing curate`: the list of stages, routing, and the curated folder."""

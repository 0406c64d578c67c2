"""The curation stages, and the engine that runs them."""

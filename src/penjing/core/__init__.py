"""Records, settings, errors and output folders: what every layer shares."""

"""What every feature shares: the record types, settings, errors, output folders, the engine and the HTML page."""

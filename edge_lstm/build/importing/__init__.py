"""Models that were trained elsewhere: each source gives a `Blueprint`, which `importer` checks."""

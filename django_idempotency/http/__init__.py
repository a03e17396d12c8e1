"""Keys, fingerprints, stored responses and errors. Nothing here knows of DRF or SQL."""

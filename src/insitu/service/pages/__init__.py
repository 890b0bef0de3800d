"""The web pages. They are rendered here, and work without scripts; the script only makes them live."""

"""Faust, mended so that it loses nothing. Needs the `views` extra."""

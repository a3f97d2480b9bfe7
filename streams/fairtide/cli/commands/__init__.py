"""One module for each command that `app.py` lists."""

"""Lending capacity that is requested but unused, and taking it back."""

"""`python -m fairtide` is the `fairtide` command."""

from fairtide.cli.app import main

main()

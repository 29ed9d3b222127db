"""Lets `python -m matexplore` run the command line."""

from matexplore.cli.app import main

main()

"""`python -m tieline_trainer`, which is how torchrun starts a module."""

from tieline_trainer.cli import main

main(prog_name="trainer")

"""Slurm, from its commands, slurmrestd and its accounting database."""

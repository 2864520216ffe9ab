"""Live state: one pure fold of samples and snapshots, and the totals that follow from it."""

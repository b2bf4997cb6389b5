"""Tallies: what each task did in each minute, kept so that totals over time need read no log."""

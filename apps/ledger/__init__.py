"""Runs, their steps, costs, content and events. The ledger is also the journal that a run resumes from."""

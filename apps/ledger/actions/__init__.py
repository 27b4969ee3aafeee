"""What people and programs do to runs: start, wait, cancel, answer, retry and replay."""

"""Turns a file into chunks. It runs as a process of its own, without Django."""

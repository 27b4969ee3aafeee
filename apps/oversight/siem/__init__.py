"""Streams audit events and safety findings to a SIEM, by following the seal's logs."""

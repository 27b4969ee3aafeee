"""What a security team and an auditor get: streams to a SIEM, and signed reports for a period."""

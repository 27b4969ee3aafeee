"""Starts runs unattended: on cron schedules, and from signed webhooks."""

"""A Slack app that posts approval requests with buttons, and decides them as the member who clicks."""

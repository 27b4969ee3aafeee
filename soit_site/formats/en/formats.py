"""The admin's lists spell a time as the console does."""

DATETIME_FORMAT = "j M Y, H:i T"

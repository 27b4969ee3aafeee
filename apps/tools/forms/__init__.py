"""The forms of the admin and the console for tools, servers and skills."""

"""Users, and the sign-in row behind every token and cookie."""

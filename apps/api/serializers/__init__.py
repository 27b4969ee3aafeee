"""The shapes of replies that are not definitions. The console and the portal use them too."""

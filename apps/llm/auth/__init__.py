"""How a provider proves who is calling, where that takes more than sending its credential in a header."""

"""The command line, the whole jobs behind it, the server, and the paper's study."""

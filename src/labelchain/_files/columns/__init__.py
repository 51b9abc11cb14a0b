"""What a table's columns hold, whatever its format."""

"""Small requests that find out what a server really does."""

"""A short way through FastHttpUser's client, for plain requests and replies."""

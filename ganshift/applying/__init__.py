"""What applying a model to the user's files takes, around the translator."""

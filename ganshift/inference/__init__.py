"""From the user's files to the translator and back."""

"""Learn to translate images between domains from folders of pictures."""

__version__ = "0.1.0"

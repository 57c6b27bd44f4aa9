"""Finding, caching, drawing and augmenting images."""

"""Finding, labelling, caching and drawing images."""

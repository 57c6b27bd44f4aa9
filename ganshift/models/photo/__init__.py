"""The recipe `photo`, which builds on a frozen, pretrained backbone. docs/photo.md explains it."""

"""The recipe `photo`, which builds on a frozen, pretrained backbone. docs/method.md explains it."""

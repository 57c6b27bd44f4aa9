"""What `--web` serves: routes for programs, and a page on top of them."""

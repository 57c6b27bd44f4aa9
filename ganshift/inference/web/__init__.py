"""The demo page: its server, its layout, and the work behind it."""

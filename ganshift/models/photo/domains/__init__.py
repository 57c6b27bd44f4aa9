"""`photo` on domains, such as horses and zebras."""

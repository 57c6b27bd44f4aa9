"""Reading and writing images, masks, GIFs, videos and tables."""

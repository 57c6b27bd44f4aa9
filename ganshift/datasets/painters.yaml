# Paintings in a folder per painter. Any collection in that layout serves.
data:
  root: data/painters/images/images
  source: >-
    "Best Artworks of All Time" comes from https://www.kaggle.com/datasets/ikarus777/best-artworks-of-all-time.
    Unpack it so that data/painters/images/images/Claude_Monet exists and keep the painters that you want, or
    name your own folder with --set data.root=FOLDER.

# Three kinds of shoe from Fashion-MNIST (see shoes-LICENSE.txt). Minutes on a laptop.
data:
  builtin: shoes
  image_size: 32
  crop: 0  # every shoe is centred and points the same way
  flip: 0
model:
  base_width: 16
train:
  batch_size: 4

# Portraits drawn by code, with hats, eyeglasses and hair, and their exact masks. Minutes on a laptop.
data:
  builtin: portraits
  image_size: 32
  crop: 0
  usual_attributes: [hat, eyeglasses, hair]
  classes: [background, skin, hair, left_eye, right_eye, mouth, clothes, eyeglasses, hat]
  class_pairs: [[left_eye, right_eye]]
  edited_classes:
    hat: [hat]
    eyeglasses: [eyeglasses]
    hair: [hair]
  kept_classes: [left_eye, right_eye, mouth]
model:
  base_width: 16
train:
  batch_size: 4

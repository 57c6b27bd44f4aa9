version: 2
data:
  root: portraits/images
  builtin: null
  name: d
  source: ''
  image_size: 16x16
  channels: 3
  sampled: 100.0
  held_out: 0.1
  crop: 0.0
  flip: 0.5
  labels: portraits/labels.csv
  partition: null
  attributes: []
  usual_attributes:
  - hat
  - eyeglasses
  - hair
  all_attributes: false
  masks: portraits/masks
  image_ending: ''
  mask_ending: ''
  classes:
  - background
  - skin
  - hair
  - left_eye
  - right_eye
  - mouth
  - clothes
  - eyeglasses
  - hat
  class_colours: {}
  class_pairs:
  - - left_eye
    - right_eye
  mask_groups: {}
  edited_classes:
    hat:
    - hat
    eyeglasses:
    - eyeglasses
    hair:
    - hair
  kept_classes:
  - left_eye
  - right_eye
  - mouth
model:
  base_width: 4
  max_width: 8
  downsamples: 2
  bottlenecks: 1
  mapping_width: 8
  style_dim: 8
  latent_dim: 16
  parts:
  - editor
  - painter
  - segmenter
  edits_masks: true
  blend: false
  modulated: true
  split_style: true
  guided: true
train:
  recipe: fast
  parts:
  - editor
  - painter
  - segmenter
  steps: 4
  batch_size: 6
  lr: 0.0001
  f_lr: 1.0e-06
  layer_rates: true
  beta1: 0.5
  beta2: 0.99
  weight_decay: 0.0001
  ema_decay: 0.999
  ema_ramp: 0.1
  augment: 0.0
  seed: 0
  scaling: fixed
  pretrained_model: null
loss:
  r1: 1.0
  r1_every: 8
  style: 0.1
  cycle: 5.0
  content: 0.0
  content_slack: 0.0
  diversity: 5.0
  diversity_steps: 100000
  classify: 1.0
  gate: 0.1
  painting: 10.0

# python main.py --mode train --config examples/edges.yaml --run_dir runs/edges
extends: shoes
train:
  steps: 1 epoch
  schedule: cosine
  warmup: 20
custom:
  discriminator:
    _target_: edges.SpectralDiscriminator
    width: 32
  losses:
    edges:
      _target_: edges.EdgeLoss
      _weight_: 2
      blur: 2

# Horses and zebras from ImageNet, as CycleGAN published them (Zhu et al. 2017). They are for research.
data:
  root: data/horse2zebra
  url: https://people.eecs.berkeley.edu/~taesung_park/CycleGAN/datasets/horse2zebra.zip
  checksum: a74d9d392eecca9966b51287a76ca126af473d9de4f3e8fc0e9cda08fa1730a1
  names: [horse, zebra]

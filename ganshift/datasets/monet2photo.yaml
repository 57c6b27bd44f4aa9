# Monet's paintings and landscape photos, as CycleGAN published them (Zhu et al. 2017). They are for research.
data:
  root: data/monet2photo
  url: https://people.eecs.berkeley.edu/~taesung_park/CycleGAN/datasets/monet2photo.zip
  checksum: 88f91b00fc228f97c9411fbf1880ec1d119c98f1722e4cfcfaa2fb35fac05b04
  names: [Monet, photo]

"""StarGAN v2 as published, and `fast`, its tuned variant. Both train all their networks from nothing."""

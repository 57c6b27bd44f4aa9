"""The recipe `photo`: small networks on a frozen backbone. Here is what its methods share."""

"""`photo` on attributes, such as eyeglasses and smiles."""

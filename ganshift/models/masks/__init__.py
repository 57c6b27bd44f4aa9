"""The mask networks: a segmenter from photos to masks, and a painter from masks back to photos."""

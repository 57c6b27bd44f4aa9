"""What surrounds the training loop: its settings, state, folder and reports."""

"""From the text of a formula to a design. It knows nothing of layouts."""

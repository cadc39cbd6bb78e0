"""Rules as values: who breaks them, and the Pandera schemas that carry them."""

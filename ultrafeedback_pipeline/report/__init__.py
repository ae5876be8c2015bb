"""What is in a preference dataset: its faults, its figures, and a page that shows them."""

"""`silva-bench train`: models trained through the constructions, and their true error."""

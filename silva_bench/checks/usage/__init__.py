"""Checks that call every kind of layer the way that real programs do."""

"""The implicit layers and objectives, written once over a backend."""

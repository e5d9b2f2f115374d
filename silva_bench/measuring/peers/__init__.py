"""Our implementation beside other libraries, each at the best settings that a search finds."""

"""Other libraries as subjects, one file each. A file is imported only when its subject is asked for."""

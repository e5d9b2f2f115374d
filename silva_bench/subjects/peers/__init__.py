"""Other libraries as subjects, one file each. A file is imported only when its subject is asked for.

It defines `SUBJECT`, whose usual modes are the library at its defaults. One that `bench --peers` races also
has `tuning.tuned_modes`, and a function `choices` that says which of them suit a cell.
"""

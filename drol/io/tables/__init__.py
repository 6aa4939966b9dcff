"""Users' data files, read as rows of sites and periods."""

"""Files: tables in, models and networks out."""

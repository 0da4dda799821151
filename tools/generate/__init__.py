"""Write the tables, pages and pictures that are committed."""

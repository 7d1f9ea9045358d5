"""The filters that users can name, and the parsing of names, matrices and chains. Imports no NumPy."""

"""The campaign file: its database, its tables and the migrations from earlier formats."""

"""The result: its tables, its verdict, its files and its exports."""

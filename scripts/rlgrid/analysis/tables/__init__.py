"""The report's tables: CSV files for programs, and Markdown and LaTeX for papers."""

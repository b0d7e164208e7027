"""The report's page, index.html."""

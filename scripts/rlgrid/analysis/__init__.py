"""From runs to statistics, tables, figures and the page. `report.py` writes them all."""

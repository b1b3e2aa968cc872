"""What report.html shows, as plain data. `report/html.py` puts it into the templates."""

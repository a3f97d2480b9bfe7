"""What commands show: tables, JSON, progress bars and pages."""

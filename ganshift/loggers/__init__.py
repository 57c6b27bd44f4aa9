"""Where a run's records and sheets go: files, and the dashboards that the user chose."""

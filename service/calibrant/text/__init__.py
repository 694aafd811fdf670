"""Results as people see them: charts, and the sentences and tables beside them."""

"""Results as people see them: Plotly figures, and the words and numbers beside them."""

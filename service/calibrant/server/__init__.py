"""The application and its process: the API and the dashboard, behind one gate."""

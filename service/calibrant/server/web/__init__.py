"""The dashboard: pages rendered on the server, with every script and style served from here."""

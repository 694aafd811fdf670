"""Bodies and files, turned into options and unchecked columns. `calibrant.batch` checks them."""

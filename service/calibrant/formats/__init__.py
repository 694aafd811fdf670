"""Bodies and files, turned into options and unchecked columns. `rows` checks them."""

"""Bodies and files, turned into options and unchecked columns. `validation` checks them."""

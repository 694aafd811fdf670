"""Storing observations, joining late labels to them, listing and erasing them."""

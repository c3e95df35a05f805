"""The commands of `python -m pixhist`. Each module's `register` adds its parsers."""
